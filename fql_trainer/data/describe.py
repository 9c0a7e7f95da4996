"""What `inspect` prints about a dataset."""

import itertools
import math
import textwrap
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from fql_trainer.data.dataset import Dataset, Member
from fql_trainer.data.episodes.find import last_steps
from fql_trainer.data.rows import Rows, of_the_team
from fql_trainer.data.task import Task
from fql_trainer.specs import Category, Clock
from fql_trainer.support.plurals import amount

WIDTH, BARS, LONGEST_BAR, MOST_COLUMNS = 100, 10, 40, 40

FIELDS = {
    "terminals": "terminated",
    "timeouts": "truncated",
    "dones": "done",
    "episode_terminals": "last row",
    "episode_starts": "first row",
    "episodes": "episode id",
    "step_types": "step type",
    "masks": "bootstrap mask",
    "success": "success",
}


def describe(task: Task, unexplained: Mapping[str, float]) -> str:
    dataset, rewarded = task.dataset, task.dataset.rows.reward_origin is not None
    sections = {
        **({"Datasets": _members(task)} if dataset.members else {}),
        "Read as": _sources(dataset),
        "Episodes": _episodes(task),
        **({f"Returns: mean {dataset.returns.mean():,.6g}": _histogram(dataset.returns)} if rewarded else {}),
        "Ranges": _ranges(dataset),
        "Unexplained variance of the actions": _unexplained(unexplained, task.unconfounded),
        "Warnings": (line for warning in dataset.warnings or ["None."] for line in _wrapped(warning, "- ")),
    }
    parts = ["\n".join([title, *(f"  {line}" for line in lines)]) for title, lines in sections.items()]
    return _printable("\n\n".join([dataset.name, *parts]))


def _printable(text: str) -> str:
    """A name in a file must not be able to steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def _wrapped(text: str, label: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False)


def _members(task: Task) -> Iterator[str]:
    for member in task.members():
        earned = "no rewards" if member["mean_return"] is None else f"mean return {member['mean_return']:,.6g}"
        yield member["name"]
        yield (
            f"  {member['share']:.1%} of a batch: {amount(member['transitions'], 'transition')} in "
            f"{amount(member['episodes'], 'episode')}, {earned}"
        )


def _fields(rows: Rows | Member, clocks: Sequence[str], indent: str = "") -> Iterator[str]:
    found = {
        FIELDS.get(field, field.removesuffix("s").replace("_", " ")): names for field, names in rows.sources.items()
    }
    for field, names in (found | {"clock": ", ".join(clocks), "not read": ", ".join(rows.unread)}).items():
        yield from _wrapped(textwrap.shorten(names, 6 * WIDTH, placeholder=" …"), indent + field.ljust(18))


def _sources(dataset: Dataset) -> Iterator[str]:
    rows = dataset.rows
    clocks = [part.period for part in rows.declared.observation_parts.values() if isinstance(part, Clock)]
    for member in dataset.members:
        yield member.name
        yield from _fields(member, clocks, "  ")
    if not dataset.members:
        yield from _fields(rows, clocks)
    for note in (*rows.notes, *dataset.episodes.notes):
        yield from _wrapped(note, "")


def _episodes(task: Task) -> Iterator[str]:
    dataset = task.dataset
    rows, episodes = dataset.rows, dataset.episodes
    last, steps = last_steps(episodes.ends, rows.final)
    terminated = int(of_the_team(episodes.terminated)[last].sum())
    shortest = f"{steps.min():,} to " if np.ptp(steps) else ""
    ends = f"{terminated:,} terminated, {len(steps) - terminated:,} truncated"
    yield f"{amount(len(steps), 'episode')} of {shortest}{amount(steps.max(), 'step')}: {ends}"
    yield f"{len(dataset):,} transitions, with {dataset.spec}"
    if dropped := steps.sum() - len(dataset):
        yield f"Rows that are not trained on, because no next observation follows them: {dropped:,}"
    if task.validation:
        yield f"Validation holds out {amount(len(task.validation.returns), 'episode')}"
    yield f"Simulator: {task.simulator.id if task.simulator else 'none, so training will not evaluate'}"


def _histogram(returns: np.ndarray) -> Iterator[str]:
    values, counts = np.unique(returns.astype(np.float32), return_counts=True)
    labels = [f"{value:,.5g}" for value in values[:BARS]]
    if len(values) > BARS:
        counts, edges = np.histogram(returns, BARS)
        texts = [f"{edge:,.5g}" for edge in edges]
        width = max(map(len, texts))
        labels = [f"{low:>{width}} to {high:>{width}}" for low, high in itertools.pairwise(texts)]
    for label, count in zip(labels, counts, strict=True):
        bar = "#" * int(np.ceil(LONGEST_BAR * count / counts.max()))
        yield f"{label:>{max(map(len, labels))}}  " + f"{bar} {count:,}".lstrip()


def _ranges(dataset: Dataset) -> Iterator[str]:
    rows, actions, spec = dataset.rows, dataset.actions, dataset.spec
    chosen, encoded, levels = actions.values[~rows.final], spec.observation.encoded, spec.action.levels
    table = [
        ["", "min", "mean", "max", ""],
        *_columns("observation", rows.observation_columns, rows.observations, encoded),
    ]
    if not actions.discrete:
        bounds = [f"bounds {low:.4g} to {high:.4g}" for low, high in zip(actions.low, actions.high, strict=True)]
        few = {at: part for at, part in levels.items() if len(part.values) <= MOST_COLUMNS}
        remarks = [f"whole numbers, {text}" if at in levels else text for at, text in enumerate(bounds)]
        table += _columns("action", rows.action_columns, chosen, few, remarks)
    table += _columns("reward", [""], rows.rewards[dataset.index][..., None], {}) if rows.reward_origin else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *numbers, remark in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), remark]).rstrip()
    if len(encoded) <= MOST_COLUMNS:
        for at, part in encoded.items():
            if isinstance(part, Category):
                values = range(part.start, part.start + part.count)
                yield from _shares(
                    f"observation {rows.observation_columns[at]}", rows.observations[..., at], values, part.labels
                )
    if not actions.discrete and len(few) <= MOST_COLUMNS:
        for at, allowed in few.items():
            yield from _shares(f"action {rows.action_columns[at]}", chosen[..., at], allowed.values, allowed.labels)
    if actions.discrete:
        start = spec.action.start
        yield from _shares("choices", chosen, range(start, start + actions.size), spec.action.labels)


def _shares(name: str, values: np.ndarray, possible: Sequence[float], labels: Sequence[str]) -> list[str]:
    shown = possible[:MOST_COLUMNS]
    texts = zip(labels or [f"{value:g}" for value in shown], shown, strict=False)
    shares = [f"{text}: {np.mean(values == np.float32(value)):.1%}" for text, value in texts]
    return _wrapped(", ".join(shares) + (", …" if len(possible) > len(shown) else ""), f"{name}  ")


def _unexplained(unexplained: Mapping[str, float], unconfounded: str | None) -> Iterator[str]:
    if not unexplained:
        yield "There are too few transitions to measure it."
        return
    shares = [f"{name}: {share:.1%}" for name, share in itertools.islice(unexplained.items(), MOST_COLUMNS)]
    yield from _wrapped(", ".join(shares), "")
    meaning = (
        "It may be random noise, which helps learning. It may also be a response to something that the log lacks, "
        "which misleads it. The log cannot show which."
    )
    if unconfounded:
        meaning = f"It is taken to be exploration, because {unconfounded}."
    yield from _wrapped(f"Recent observations do not explain this share of each action. {meaning}", "")


def _columns(
    kind: str, names: Sequence[str], values: np.ndarray, left_out: Container[int], remarks: Sequence[str] = ()
) -> list[list[str]]:
    values = values.reshape(math.prod(values.shape[:-1]), -1)[:, :MOST_COLUMNS]
    figures = zip(values.min(0), values.mean(0, np.float64), values.max(0), strict=True)
    lines = [
        [
            names[i] if names[i].lower().startswith(kind[:3]) else f"{kind} {names[i]}",
            *(f"{figure + 0.0:.4g}" for figure in statistics),
            remarks[i] if remarks else "",
        ]
        for i, statistics in enumerate(figures)
        if i not in left_out
    ]
    if len(names) > MOST_COLUMNS:
        lines.append([f"and {len(names) - MOST_COLUMNS:,} more", "", "", "", ""])
    return lines
