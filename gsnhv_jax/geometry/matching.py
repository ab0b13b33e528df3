"""The best one-to-one pairs among objects that each have a few candidates nearby."""

import math
from heapq import heappop, heappush

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

_NONE = -1
_UNIT = 2.0**-40  # Gains are counted in whole numbers of this, so that rounding never breaks a tie.
_MOST_STEPS = 10  # For each row, on average. Crowded tissue takes about one.


def best_matching(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Indices of the entries, no two in one row or column, whose positive gains have the largest sum.

    This is the Hungarian method by shortest paths. Each row starts with its best column, and only those that
    lose theirs to another search further. SciPy's solver visits every column in each search, so its time
    grows with the square of the count wherever crowded nuclei chain together.
    """
    if not len(gains):
        return np.empty(0, np.intp)
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (rows, columns))
    order = np.lexsort((-gains, rows))
    matching = _Matching(rows[order], columns[order], np.ceil(gains[order] / _UNIT))
    steps_left = _MOST_STEPS * len(matching.entry_of)
    for row in [row for row, entry in enumerate(matching.entry_of) if entry == _NONE]:
        if (steps_left := steps_left - matching.place(row)) < 0:
            return _by_scipy(rows, columns, gains)  # As on a regular grid, where each search goes everywhere.
    chosen = np.array(matching.entry_of)
    return order[chosen[chosen != _NONE]]


def _by_scipy(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    # The solver matches every row, so each gets a spare column of its own that gains nothing.
    spare = np.arange(rows.max() + 1)
    places = np.r_[rows, spare], np.r_[columns, columns.max() + 1 + spare]
    graph = csr_array((np.r_[gains, np.zeros(len(spare))] + 1, places))
    return np.flatnonzero(min_weight_full_bipartite_matching(graph, maximize=True)[1][rows] == columns)


class _Matching:
    """Entries are sorted by row, best first. No gain exceeds its row's profit plus its column's price."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> None:
        starts = np.searchsorted(rows, np.arange(rows[-1] + 2))
        best = np.flatnonzero(gains == gains[starts[rows]])
        best = best[np.bincount(rows[best])[rows[best]] == 1]  # A row with a tie takes what is left.
        won = best[np.unique(columns[best], return_index=True)[1]]
        entry_of, row_of = np.full(rows[-1] + 1, _NONE), np.full(columns.max() + 1, _NONE)
        entry_of[rows[won]], row_of[columns[won]] = won, rows[won]
        self.entry_of, self._row_of, self._starts = entry_of.tolist(), row_of.tolist(), starts.tolist()
        self._rows, self._columns, self._gains = rows.tolist(), columns.tolist(), gains.tolist()
        self._profits, self._prices = gains[starts[:-1]].tolist(), [0.0] * len(row_of)

    def place(self, first: int) -> int:
        """Make the cheapest swaps that end at a free column or leave a row out. Returns the rows tried."""
        columns, gains, profits, prices = self._columns, self._gains, self._profits, self._prices
        row_costs: dict[int, float] = {}
        reached: dict[int, tuple[float, int]] = {}  # Each column's cost, and the entry that leads to it.
        queue: list[tuple[float, int, int]] = []  # Among ties, the nearest come first.
        row, cost, least, last_row, last_entry = first, 0.0, math.inf, first, _NONE
        while cost < least:
            row_costs[row] = cost
            if (without := cost + profits[row]) < least:
                least, last_row, last_entry = without, row, _NONE
            for entry in range(self._starts[row], self._starts[row + 1]):
                column = columns[entry]
                if column not in reached and (step := without + prices[column] - gains[entry]) < least:
                    if self._row_of[column] == _NONE:
                        least, last_row, last_entry = step, row, entry
                    else:
                        heappush(queue, (step, len(row_costs), entry))
            while queue and columns[queue[0][2]] in reached:
                heappop(queue)
            if not queue:
                break
            cost, _, entry = heappop(queue)
            reached[columns[entry]], row = (cost, entry), self._row_of[columns[entry]]

        for row, cost in row_costs.items():
            profits[row] -= max(least - cost, 0)
        for column, (cost, _) in reached.items():
            prices[column] += max(least - cost, 0)
        row, entry = last_row, last_entry
        while True:
            former, self.entry_of[row] = self.entry_of[row], entry
            if entry != _NONE:
                self._row_of[columns[entry]] = row
            if row == first:
                return len(row_costs)
            entry = reached[columns[former]][1]
            row = self._rows[entry]
