"""Several sets of mitoses as one, and which of their cases are held out from training."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gsnhv_jax.data.mitosis_sets import (
    MitosisFrame,
    MitosisSet,
    load_mitosis_set,
    load_unlabelled,
    set_test_cases_aside,
)
from gsnhv_jax.data.mixture import SetConfig
from gsnhv_jax.errors import InputError

Cases = frozenset[str]
_MOST_OVER_SHARE = 1.6  # A case that would take a domain's held-out mitoses this far over is passed by.


@dataclass(frozen=True)
class MitosisDataConfig:
    """The labelled frames and crops, and tissue without labels.

    Attributes:
        path: A folder of MITOS 2012, MITOS-ATYPIA-14, MIDOG, images with QuPath points, or crops with a
            labels.csv: short for a first set of weight 1.
        mpp: µm per pixel of each set that has none of its own, where the files or the contest do not give it.
        test_cases: Cases to keep for the test. By default, those in a folder named test.
        sets: Any number of sets, each with its own settings. A case's name means one patient in all of them.
        root: The folder in which their paths start.
        validation: Share of each domain's mitoses whose cases are held out to set the threshold.
        validation_cases: Cases to hold out, in place of that share of their domains.
    """

    path: str | None = None
    mpp: float | None = None
    test_cases: tuple[str, ...] = ()
    sets: tuple[SetConfig, ...] = ()
    root: str | None = None
    validation: float = 0.12
    validation_cases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.validation < 1:
            raise InputError(f"data.validation is a share, above 0 and below 1, got {self.validation}")

    def named_sets(self) -> dict[str, SetConfig]:
        """`sets` by name, with the short form written out and each path whole."""
        entries = [SetConfig(self.path)] if self.path else []
        entries += [replace(entry, path=entry.location(self.root)) for entry in self.sets]
        named: dict[str, SetConfig] = {}
        for entry in entries:
            name = entry.name or Path(entry.path).resolve().name
            named[f"{name}_{len(named) + 1}" if name in named else name] = entry
        return named


def load_mixture(config: MitosisDataConfig) -> MitosisSet:
    """The frames of every set, each with its set's name and weight."""
    frames, unpaired = [], []
    for name, entry in config.named_sets().items():
        mpp = config.mpp if entry.mpp is None else entry.mpp
        if entry.role == "unlabelled":
            found = [
                replace(frame, case=f"{name}/{frame.case}") for frame in load_unlabelled(entry.path, mpp)
            ]
        else:
            data = load_mitosis_set(entry.path, mpp=mpp, split=False)
            found = data.train
            unpaired += data.unpaired
        kept = [frame for frame in found if entry.keeps(frame.name, frame.case)]
        if not kept:
            raise InputError(f"{entry.path}: `only` and `without` leave none of its images; widen them")
        frames += [replace(f, source=name, weight=entry.weight, domain=f.domain or name) for f in kept]
    if not frames:
        raise InputError("no frames to train on; give their folder with `data.path=`")
    return MitosisSet(*set_test_cases_aside(frames, config.test_cases, "the data"), unpaired)


def case_marks(frames: Sequence[MitosisFrame]) -> dict[str, set[str]]:
    """The checksums of each case's files. A model lists one for each case, and so holds no patient's name."""
    marks = defaultdict(set)
    for frame in frames:
        marks[frame.case].add(hashlib.sha256(frame.path.read_bytes()).hexdigest()[:12])
    return marks


def listed_cases(marks: dict[str, set[str]], listed: Collection[str]) -> Cases:
    """The cases of `case_marks` that a model lists, whatever they are now called."""
    return frozenset(case for case, its in marks.items() if not its.isdisjoint(listed))


def hold_out(
    frames: Sequence[MitosisFrame],
    config: MitosisDataConfig,
    *,
    held_before: Cases = frozenset(),
    learnt_before: Cases = frozenset(),
) -> Cases:
    """The cases that set the threshold: some of every domain that has several, chosen by their names alone.

    What a starting model held out stays held out, and what it learnt from is never chosen.
    """
    roles = {name: entry.role for name, entry in config.named_sets().items()}
    cases = {frame.case for frame in frames}
    if unknown := sorted(set(config.validation_cases) - cases):
        raise InputError(
            f"no training case is called {unknown[0]!r}; "
            f"choose `data.validation_cases=` among {sorted(cases)[:12]}"
        )
    held = set(config.validation_cases) | {f.case for f in frames if roles[f.source] == "validation"}
    if seen := held & learnt_before:
        raise InputError(f"the starting model learnt from case {min(seen)}; hold out another case")
    held |= held_before
    barred = learnt_before | {frame.case for frame in frames if roles[frame.source] == "train_only"}

    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for frame in frames:
        sizes[frame.domain][frame.case] += 1 if frame.kind == "unlabelled" else len(frame.mitoses)
    for size in sizes.values():
        if held.isdisjoint(size):
            held |= _some_cases(size, barred, config.validation)

    with_mitoses = {frame.case for frame in frames if len(frame.mitoses)}
    if not (with_mitoses & held and with_mitoses - held):
        raise InputError(
            "the threshold is set on held-out cases, so one case with mitoses must be held out and one "
            "trained on; add a case that is new to the model, or name one with `data.validation_cases=`"
        )
    return frozenset(held)


def _some_cases(sizes: Counter[str], barred: Cases, share: float) -> set[str]:
    """Cases that hold about `share` of a domain; where each is too large for that, the smallest."""
    free = sorted(set(sizes) - barred, key=lambda case: hashlib.sha256(case.encode()).digest())
    wanted, chosen, total = share * sizes.total(), set(), 0
    for case in free:
        if total < wanted and total + sizes[case] <= _MOST_OVER_SHARE * wanted:
            chosen.add(case)
            total += sizes[case]
    others = [case for case in free if case not in chosen and 0 < sizes[case] < sizes.total() - total]
    if total < wanted / 2 and others:
        smallest = min(others, key=sizes.__getitem__)
        if not total or sizes[smallest] < sizes.total() / 3:
            chosen.add(smallest)
    return chosen
