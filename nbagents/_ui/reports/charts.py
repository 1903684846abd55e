"""An audit's charts, as inline SVG."""

from __future__ import annotations

from collections.abc import Sequence

from nbagents._ui.markup import short

_RIGHT, _WRONG, _ESTIMATE = "#2da160", "#e5534b", "#3b8eea"
_CELL_WIDTH, _CELL_HEIGHT, _LETTER = 48, 26, 6.8  # pixels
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
    width, height = left + len(names) * _CELL_WIDTH + longest * 0.87, bottom + 6
    return (
        '<div style="overflow-x: auto">'
        f'<svg viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" font-size="12" '
        'fill="currentColor" role="img" aria-label="Confusion matrix" '
        f'style="max-width: 100%; min-width: {0.85 * width:.0f}px; height: auto">'
        f"{''.join(parts)}</svg></div>"
    )


def _cell(x: float, y: float, number: int, colour: str, depth: float) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{_CELL_WIDTH - 2}" height="{_CELL_HEIGHT - 2}" '
        f'rx="3" fill="{colour}" opacity="{depth:.2f}"/>'
        f'<text x="{x + _CELL_WIDTH / 2 - 1:.0f}" y="{y + 16:.0f}" text-anchor="middle">'
        f"{number or ''}</text>"
    )
