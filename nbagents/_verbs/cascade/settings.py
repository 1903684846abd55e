"""``Cascade``: the settings that let a strong model answer only some of the rows."""

from __future__ import annotations

import numbers
from dataclasses import KW_ONLY, dataclass

from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._core.model import Model, TableModel


@dataclass(frozen=True)
class Cascade(TableModel):
    """Ask a strong model about only some rows, and guarantee how many get its answer.

    Pass it as ``model=`` to ``map``, ``submit``, ``filter`` or ``pilot``, for choice and boolean
    fields. ``result_model`` says who answered each row, and ``job.cascade`` what was saved.
    Agreement is not accuracy: to measure that, use ``out.agents.audit``.

    Parameters
    ----------
    model
        The strong model.
    cheap
        A cheaper model, which answers the rows that it is most confident of. Without one, a
        classifier learns from the strong model's answers.
    agreement
        With 95% confidence, at least this share of rows get the strong model's answer.
    recall
        For one boolean field or a filter: the share of the strong model's true rows to find.
    embedder
        What the classifier reads: ``"local"``, a hosted model, or a column of vectors.
    seed
        Chooses the random samples.

    Examples
    --------
    >>> cascade = nbagents.Cascade("gpt-5.4", agreement=0.98)
    >>> cascade.agreement
    0.98
    """

    driver = "cascade"

    model: str | Model
    _: KW_ONLY
    cheap: str | Model | None = None
    agreement: float = 0.95
    recall: float | None = None
    embedder: str | Model = "local"
    seed: int = 0

    def __post_init__(self) -> None:
        given = {"model": self.model, "embedder": self.embedder}
        for name, model in (given | ({} if self.cheap is None else {"cheap": self.cheap})).items():
            if not isinstance(model, str | Model):
                raise AgentsError(
                    f"A Cascade's {name} must be a name or a model object, not {model!r:.80}."
                )
        if self.cheap is not None and self.embedder != "local":
            raise AgentsError("With cheap=, a Cascade embeds nothing. Leave out one of the two.")
        object.__setattr__(self, "agreement", _share("agreement", self.agreement))
        if self.recall is not None:
            object.__setattr__(self, "recall", _share("recall", self.recall))
        object.__setattr__(self, "seed", limits.whole_number("seed", self.seed, least=0))


def _share(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise AgentsError(f"{name} must be above 0 and at most 1, such as 0.95, not {value!r:.80}.")
    return float(value)
