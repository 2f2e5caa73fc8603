"""While as Loop.

TensorFlow tests before each step and ONNX after it, so the condition is built twice: on the initial values,
and at the end of the body. Only variables that change and that something needs become state. A list that
starts blank and gets one item per step, in order, becomes a scan output: that is the only way to fill it
without knowing the shape of an item beforehand.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphport.graph import Value, sizes
from graphport.ops import constant, loop, op
from graphport.readers.tensorflow.call import Call, Item
from graphport.readers.tensorflow.control.branches import truth
from graphport.readers.tensorflow.control.carrying import as_tensor, assign, fitted, holding, like, nested
from graphport.readers.tensorflow.control.lists import TensorList, Write
from graphport.readers.tensorflow.planning import origin
from graphport.readers.tensorflow.registry import operator


@operator("While", "StatelessWhile")
def while_(call: Call) -> list[Item]:
    return _While(call).results()


class _While:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.test, self.body = (call.function(call.attribute(name)) for name in ("cond", "body"))
        self.variables = list(dict.fromkeys([*call.state(self.test), *call.state(self.body)]))
        self.initial: list[Item] = list(call.items)
        self.carried = self._changing(call.wanted)
        #: The lists that become scan outputs, each with the write that fills it.
        self.collected: dict[int, Write] = {}
        self.has_blanks = any(_is_blank(self.initial[place]) for place in self.carried)

    def results(self) -> list[Item]:
        with nested(self.call, is_reread=True):
            if self.has_blanks:
                self._settle_blank_lists()
            goes = self._goes_on(self.initial)
            if goes.constant is not None and not goes.constant and not self.has_blanks:
                return self.initial
            before = [variable.value for variable in self.variables]
            outputs = iter(self._loop(goes, before))
        results = list(self.initial)
        for place in self.carried:
            results[place] = like(self.initial[place], next(outputs))
        assign(self.variables, [next(outputs) for _ in self.variables])
        for place, write in self.collected.items():
            stack = next(outputs)
            results[place] = self.initial[place].starting_with(stack, grows=write.grows)
            if stack.facts.shape is not None and stack.rank > 1 and sizes.is_vague(stack.shape[1]):
                results[place].join = partial(self._joined, goes, before, place, stack)
        return results

    def _changing(self, wanted: set[int]) -> list[int]:
        """The loop variables that the `wanted` ones depend on, but for those that the body only passes on."""
        needed = wanted | self.call.uses(self.test)
        while more := self.call.uses(self.body, needed) - needed:
            needed |= more
        body = self.call.importer.plan(self.body, needed)[0]
        arguments = set(body.arguments)
        sources = {place: origin(body.nodes, body.results[place], arguments) for place in sorted(needed)}
        return [place for place, source in sources.items() if source != body.arguments[place]]

    def _goes_on(self, items: Sequence[Item]) -> Value:
        return truth(as_tensor(self.call.invoke(self.test, items)[0]))

    def _step(self, items: Sequence[Item], places: Sequence[int]) -> list[Item]:
        """The loop variables after one step, which changes those at `places`."""
        results = self.call.invoke(self.body, items, places)
        return [results[place] if place in places else item for place, item in enumerate(items)]

    def _settle_blank_lists(self) -> None:
        """Try one step, to see how each blank list is filled and with what."""
        trial = list(self.initial)
        for place in self.carried:
            item = trial[place]
            if _is_blank(item):
                trial[place] = replace(item, uses=0)
            else:
                trial[place] = like(item, Value(as_tensor(item).facts.without_contents()))
        with holding(self.variables):
            self._goes_on(trial)
            after = self._step(trial, self.carried)
        for item in (after[place] for place in self.carried if isinstance(after[place], TensorList)):
            item.uses += 1  # being a result is a use
        counters = [
            trial[place]
            for place in self.carried
            if _is_number(self.initial[place], 0) and _is_next(after[place], trial[place])
        ]
        for place in (place for place in self.carried if _is_blank(trial[place])):
            blank, write = trial[place], after[place].write
            is_unread = write and write.before is blank and (blank.uses, after[place].uses) == (1, 1)
            is_in_order = write and (write.place in counters if write.place else _is_number(blank.count, 0))
            if is_unread and is_in_order and not _knows_more(blank, write.item):
                self.collected[place] = write
            else:
                self.initial[place] = fitted(self.initial[place], after[place])
        self.carried = [place for place in self.carried if place not in self.collected]

    def _loop(
        self, goes: Value, stored: Sequence[Value], joining: tuple[int, Value] | None = None
    ) -> Sequence[Value]:
        """Its outputs are the carried values, the variables, and then the stacks or the one joined list."""
        count = len(self.carried)

        def body(_step: Value, _goes: Value, *states: Value) -> list[Value]:
            items = list(self.initial)
            for place, state in zip(self.carried, states, strict=False):
                items[place] = like(items[place], state)
            with holding(self.variables, states[count : count + len(stored)]):
                after = self._step(items, [*self.carried, *self.collected])
                outputs = [self._goes_on(after), *(as_tensor(after[place]) for place in self.carried)]
                outputs += [variable.value for variable in self.variables]
            if joining:
                return [*outputs, op("Concat", states[-1], after[joining[0]].write.item, axis=0)]
            return outputs + [after[place].write.item for place in self.collected]

        starts = [as_tensor(self.initial[place]) for place in self.carried] + list(stored)
        if not starts and not self.collected:  # read it all the same, since it may write a variable
            body(goes, goes)
            return ()
        return loop(None, goes, [*starts, joining[1]] if joining else starts, body)

    def _joined(self, goes: Value, stored: Sequence[Value], place: int, stack: Value) -> Value:
        """A list whose items may differ in length cannot be stacked, so a second loop joins them as it goes."""
        rest = [stack.size(axis) for axis in range(2, stack.rank)]
        return self._loop(goes, stored, (place, constant(np.zeros((0, *rest), stack.dtype))))[-1]


def _is_blank(item: Item) -> bool:
    return isinstance(item, TensorList) and item.is_blank


def _knows_more(blank: TensorList, item: Value) -> bool:
    """Whether the list knows sizes that a scan output would lose if the loop took no step."""
    shape = None if blank.items is None else blank.items.facts.shape
    return shape is not None and 0 not in shape[1:] and not item.is_static


def _is_number(item: Item, number: int) -> bool:
    return (
        isinstance(item, Value) and item.constant is not None and item.constant.ravel().tolist() == [number]
    )


def _is_next(item: Item, counter: Value) -> bool:
    """Whether `item` is `counter + 1`."""
    add = item.made_by("Add") if isinstance(item, Value) else None
    return add is not None and any(a is counter and _is_number(b, 1) for a, b in (add.given, add.given[::-1]))
