"""What a backend offers, without its code. It is all that the judge's process knows of a backend."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opsieve.backends.contract import Contract, Convention
from opsieve.case import Call
from opsieve.errors import OutOfScope
from opsieve.reference import ops


class Offer(NamedTuple):
    """One kernel."""

    number: int  # its place in the backend
    op: str
    contract: Contract
    is_eager_torch: bool
    conventions: Sequence[Convention]


class Offers:
    def __init__(self, offers: Iterable[Offer]) -> None:
        self._by_op: dict[str, list[Offer]] = {}
        for offer in offers:
            self._by_op.setdefault(offer.op, []).append(offer)

    @property
    def contracts(self) -> dict[str, list[Contract]]:
        return {op: self.contracts_of(op) for op in self._by_op}

    def contracts_of(self, op: str) -> list[Contract]:
        return [offer.contract for offer in self._by_op.get(op, ())]

    def routes_for(self, op: str, wanted: str) -> list[str]:
        """The wanted one if the backend has it, and otherwise all. A plain kernel has one, without a name."""
        routes = [offer.contract.called.route for offer in self._by_op.get(op, ())]
        return [wanted] if wanted in routes or not routes else list(dict.fromkeys(routes))

    def taking(self, call: Call, route: str = "") -> Offer:
        """The first that takes the call. Raises OutOfScope if none does."""
        op = ops.named(call.op)
        offers = [offer for offer in self._by_op.get(call.op, ()) if offer.contract.called.route == route]
        if offer := next((offer for offer in offers if offer.contract.takes.holds(op, call)), None):
            for each in offer.conventions:
                if (not each.ops or call.op in each.ops) and each.applies(op.defaults | dict(call.args)):
                    raise OutOfScope(f"by a documented convention, {each.says}")
            return offer
        broken = {part: None for offer in offers for part in offer.contract.takes.broken(op, call)}
        raise OutOfScope(f"no kernel takes this call of {call.op}" + f" (declared: {', '.join(broken)})" * bool(broken))
