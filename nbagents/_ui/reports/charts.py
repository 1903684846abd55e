"""Charts that need no script."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence

from nbagents._ui import markup
from nbagents._ui.markup import short

_RIGHT, _WRONG, _ESTIMATE = "#2da160", "#e5534b", "#3b8eea"
_CELL_WIDTH, _CELL_HEIGHT, _LETTER = 48, 26, 6.8  # pixels
_AXIS, _LINE = 320, 20  # pixels
_NAME = 40  # characters


def interval(estimate: float, low: float, high: float, raw: float, top: float) -> str:
    """Draw an estimate in its interval, and the raw share, on a scale from 0 to ``top``."""

    def x(value: float) -> str:
        return f"{0.03 + 0.94 * value / top:.2%}"

    return (
        '<svg width="100%" height="16" role="img" style="display: block" '
        f'aria-label="{estimate:.1%}, from {low:.1%} to {high:.1%}; raw {raw:.1%}">'
        f'<line x1="{x(0)}" x2="{x(top)}" y1="8" y2="8" stroke="currentColor" opacity=".15"/>'
        f'<line x1="{x(low)}" x2="{x(high)}" y1="8" y2="8" stroke="{_ESTIMATE}" '
        'stroke-width="6" opacity=".4"/>'
        f'<circle cx="{x(estimate)}" cy="8" r="4" fill="{_ESTIMATE}"/>'
        f'<circle cx="{x(raw)}" cy="8" r="5" fill="none" stroke="currentColor"/></svg>'
    )


def ranges(
    title: str, rows: Sequence[tuple[str, float, float, float]], mark: float | None = None
) -> str:
    """Draw each row's name, estimate, low and high on one axis. ``mark`` is a line across them."""
    numbers = [value for row in rows for value in (*row[1:], mark) if value is not None]
    finite = [value for value in numbers if math.isfinite(value)] or [0.0]
    least, most = min(finite), max(finite)
    left = _LETTER * min(_NAME, max((len(row[0]) for row in rows), default=0)) + 16
    bottom = len(rows) * _LINE + 4

    def x(value: float) -> float:
        share = (value - least) / (most - least) if most > least else 0.5
        return round(left + _AXIS * min(1.0, max(0.0, share)), 1)

    parts = [f'<path d="M{left:.1f} {bottom}h{_AXIS}" stroke="currentColor" opacity=".3"/>']
    if mark is not None:
        parts.append(f'<path d="M{x(mark)} 0V{bottom}" stroke="currentColor" opacity=".3"/>')
    parts += [
        f'<text x="{x(value)}" y="{bottom + 14}" text-anchor="middle" opacity=".68">'
        f"{_figure(value)}</text>"
        for value in dict.fromkeys((least, most))
    ]
    for place, (name, estimate, low, high) in enumerate(rows):
        y = place * _LINE + _LINE // 2
        parts.append(f'<text x="0" y="{y + 4}">{short(name, _NAME)}</text>')
        if not any(map(math.isnan, (estimate, low, high))):
            parts.append(
                f'<path d="M{x(low)} {y}H{x(high)}" stroke="{_ESTIMATE}" stroke-width="6" '
                f'opacity=".4"/><circle cx="{x(estimate)}" cy="{y}" r="4" fill="{_ESTIMATE}"/>'
                f'<text x="{left + _AXIS + 14:.0f}" y="{y + 4}">{_figure(estimate)} '
                f'<tspan opacity=".68">({_figure(low)} to {_figure(high)})</tspan></text>'
            )
    return _picture(title, parts, left + _AXIS + 200, bottom + 20)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _picture(title: str, parts: Sequence[str], width: float, height: float) -> str:
    return (
        '<div style="overflow-x: auto">'
        f'<svg viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" font-size="12" '
        f'fill="currentColor" role="img" aria-label="{html.escape(title)}" '
        f'style="max-width: 100%; min-width: {0.85 * width:.0f}px; height: auto">'
        f"{''.join(parts)}</svg></div>"
    )


def confusion(names: Sequence[str], counts: Sequence[Sequence[int]]) -> str:
    """Draw labels down and answers across. ``names`` may have one more than there are labels."""
    longest = _LETTER * min(_NAME, max(map(len, names)))
    left, top = max(longest, 50) + 12, longest * 0.5 + 26
    parts = [f'<text x="0" y="{top - 8:.0f}" opacity=".68">label ↓</text>']
    for column, name in enumerate(names):
        at = f"{left + (column + 0.4) * _CELL_WIDTH:.0f} {top - 6:.0f}"
        parts.append(f'<text transform="translate({at}) rotate(-30)">{short(name, _NAME)}</text>')
    for row, found in enumerate(counts):
        y = top + row * _CELL_HEIGHT
        parts.append(f'<text x="0" y="{y + 16:.0f}">{short(names[row], _NAME)}</text>')
        for column, number in enumerate(found):
            colour = (_RIGHT if row == column else _WRONG) if number else "currentColor"
            depth = 0.15 + 0.55 * number / sum(found) if number else 0.04
            parts.append(_cell(left + column * _CELL_WIDTH, y, number, colour, depth))
    middle, bottom = left + len(names) * _CELL_WIDTH / 2, top + len(counts) * _CELL_HEIGHT + 14
    parts.append(
        f'<text x="{middle:.0f}" y="{bottom:.0f}" text-anchor="middle" opacity=".68">'
        "model's answer</text>"
    )
    width = left + len(names) * _CELL_WIDTH + longest * 0.87
    return _picture("Confusion matrix", parts, width, bottom + 6)


def _cell(x: float, y: float, number: int, colour: str, depth: float) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{_CELL_WIDTH - 2}" height="{_CELL_HEIGHT - 2}" '
        f'rx="3" fill="{colour}" opacity="{depth:.2f}"/>'
        f'<text x="{x + _CELL_WIDTH / 2 - 1:.0f}" y="{y + 16:.0f}" text-anchor="middle">'
        f"{number or ''}</text>"
    )


def bars(counts: Sequence[tuple[str, int]], total: int) -> str:
    """Draw each name's count, with its share of ``total``."""
    most = max((number for _, number in counts), default=0) or 1
    rows = [
        (
            short(name, 2 * _NAME),
            markup.bar([("busy", number / most)]),
            f'{number:,} <span class="nba-muted">{_share(number, total)}</span>',
        )
        for name, number in counts
    ]
    return markup.table(rows, ["36%", "auto", f"{len(f'{most:,}') + 8}ch"])


def _share(number: int, total: int) -> str:
    """Rounding never makes some rows none, or most rows all."""
    share = f"{number / total:.0%}"
    return {"0%": "&lt;1%", "100%": "&gt;99%"}.get(share, share) if 0 < number < total else share
