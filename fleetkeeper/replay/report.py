"""A replay's result as one HTML page, which needs no script and no network."""

from html import escape
from itertools import cycle

from fleetkeeper.replay import chart
from fleetkeeper.replay.chart import Point, Series
from fleetkeeper.replay.results import COLUMNS, Result, rows
from fleetkeeper.replay.savings import sections

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
h1 { font-size: 1.45rem; font-weight: 600; line-height: 1.35 }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
ul { padding-left: 1.2rem }
body { max-width: 58rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
svg { display: block; max-width: 100%; height: auto; margin: 2rem 0 }
pre { padding: 1rem; background: #8882; overflow-x: auto }
"""
_FAR_OFF = 2
"""A trial at this many times the costliest configuration is left out, or it would dwarf the rest."""


def pool_chart(result: Result, pool: str) -> str:
    comparable = [run for run in result.runs_with_github if run.unit == result.unit]
    runs = [(run.name, run.pools[pool]) for run in comparable if pool in run.pools]
    reach = _FAR_OFF * max(figures.cost for _, figures in runs)
    plain: list[Point] = []
    others: list[Point] = []
    for each in result.search.tried.get(pool, ()) if result.search else ():
        extras = (each.settings.get(key, "off") for key in ("park_for", "forecast", "warm_budget"))
        is_plain = set(extras) <= {"never", "off"}
        text = ", ".join(f"{key} {value}" for key, value in each.settings.items())
        if each.cost <= reach:
            (plain if is_plain else others).append(Point(each.wait_mean_s, each.cost, text))
    colours = cycle((chart.RED, chart.GREEN, chart.PURPLE, chart.GREY))
    return chart.chart(
        f"Pool {pool}: cost against waiting",
        [
            Series("An idle timeout alone", chart.ORANGE, plain),
            Series("With parking or spares", chart.BLUE, others, "dots"),
            *(
                Series(name, next(colours), [Point(each.wait_mean_s, each.cost)], "mark")
                for name, each in runs
            ),
        ],
        f"Cost in {result.unit}",
    )


def page(result: Result, trace: str) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(f'Replay of {trace}')}</title><style>{_STYLE}</style>",
        f"<h1>{escape(result.summary)}</h1>",
        f"<table>{row('th', COLUMNS)}{''.join(row('td', cells) for cells in rows(result))}</table>",
    ]
    for section in sections(result):
        parts.append(f"<h2>{escape(section.heading)}</h2>")
        if section.points:
            parts.append(f"<ul>{''.join(f'<li>{escape(point)}</li>' for point in section.points)}</ul>")
        if section.code:
            parts.append(f"<pre>{escape(section.code)}</pre>")
    charts = [pool_chart(result, name) for name, figures in result.pools.items() if figures.jobs]
    return "\n".join([*parts, "<h2>Cost against waiting</h2>", *charts, "</html>\n"])
