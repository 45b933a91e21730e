"""Change the items of environment.yml's lists, and leave every other byte."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

import yaml

from ..._formats.rewrite_header import AddedLine, line_end, physical_lines, set_aside
from .manifest import EnvironmentFile, Item

_BULLET = re.compile(r"[ \t]*- +")
_PLAIN = re.compile(r"(?:\w|-[\w-])(?:[^\s:]|:(?=\S)| (?!#))*")


def _scalar(value: str) -> str:
    return value if _PLAIN.fullmatch(value) else json.dumps(value)


class ListEdits:
    def __init__(self, file: EnvironmentFile) -> None:
        self._file = file
        self.before: dict[Item, list[AddedLine]] = defaultdict(list)
        self.removed: set[Item] = set()

    def replace(self, item: Item, *instead: AddedLine) -> None:
        self.before[item] += instead
        self.removed.add(item)

    @property
    def added(self) -> list[AddedLine]:
        return [added for _, lines, _ in self._hunks() for added in lines]

    def render(self) -> str:
        lines, end = physical_lines(self._file.text), line_end(self._file.text)
        hunks, taken = list(self._hunks()), set[int]()
        for _, _, aside in hunks:
            if taken.intersection(aside):
                raise self._file.error(self._file.starts[aside[0]], "write these lists with one item a line")
            taken.update(aside)
        lines = [set_aside(line) if row in taken else line for row, line in enumerate(lines)]
        for row, added, _ in hunks:
            lines[row] = "".join(f"{line}{end}" for line in added) + lines[row]
        return "".join(lines)

    def _rows(self, node: yaml.Node) -> range:
        return range(self._file.row(node.start_mark.index), self._file.row(node.end_mark.index - 1) + 1)

    def _lead_in(self, node: yaml.Node) -> str:
        """What comes before a node on its line."""
        start = node.start_mark.index
        return self._file.text[self._file.starts[self._file.row(start)] : start]

    def _hunks(self) -> Iterator[tuple[int, list[AddedLine], range]]:
        """For each change its row, the lines to put before that, and the rows to set aside."""
        for within in dict.fromkeys(item.within for item in self.before):
            items = {item.node: item for item in self.before if item.within is within}
            if within.flow_style:
                yield self._bracketed(within, items)
                continue
            for item in items.values():
                bullet, rows = self._lead_in(item.node), self._rows(item.node)
                if not _BULLET.fullmatch(bullet) or self._file.text[item.node.start_mark.index] in "&!":
                    raise self._file.error(item.node.start_mark.index, "write this item plainly, as `- ITEM`")
                indent = bullet.partition("-")[0]
                added = [AddedLine(bullet + _scalar(code) if code else indent, why) for code, why in self.before[item]]
                yield rows[0], added, rows if item in self.removed else range(0)
            emptied = all(node in items and items[node] in self.removed for node in within.value)
            if emptied and not any(code for item in items.values() for code, _ in self.before[item]):
                for key in (pip.value[0][0] for pip in self._file.pip_lists if pip.value[0][1] is within):
                    yield self._rows(key)[0], [], self._rows(key)  # conda fails on a bare `pip:`

    def _bracketed(self, within: yaml.Node, items: dict[yaml.Node, Item]) -> tuple[int, list[AddedLine], range]:
        """A list in brackets is written again whole."""
        file, words, reasons = self._file, [], []
        for node in within.value:
            item = items.get(node)
            added = self.before[item] if item else []
            words += [json.dumps(code) for code, _ in added if code]
            reasons += [why for _, why in added]
            if item not in self.removed:
                words.append(" ".join(file.text[node.start_mark.index : node.end_mark.index].split()))
        rows = self._rows(within)
        rest = file.text[within.end_mark.index : file.starts[rows[-1] + 1]].partition(" #")[0].rstrip()
        code = f"{self._lead_in(within)}[{', '.join(words)}]{rest}"
        return rows[0], [AddedLine(code, "; ".join(dict.fromkeys(reasons)))], rows
