"""Keeps the findings of one op in the corpus. It decides nothing about them."""

from collections.abc import Sequence

from opsieve.corpus.entry import Entry
from opsieve.corpus.store import Corpus, Stored, fingerprint


class Filing:
    def __init__(self, corpus: Corpus, stored: Sequence[Stored], op: str, backend: str) -> None:
        """`backend` is its name in files."""
        self._corpus, self.backend = corpus, backend
        self.earlier = [  # the findings that were there when the run began
            item
            for item in stored
            if (finding := item.entry.finding)
            and finding.cause.op == op
            and (finding.backend == backend or backend in item.entry.accepted)
        ]
        self._paths = {item.path for item in self.earlier}

    def draft(self, entry: Entry) -> Stored:
        """Saves a case before it is minimized. A run that was killed may have left this very one."""
        for stored in self.earlier:
            finding = stored.entry.finding
            is_untouched = finding and not (finding.minimized or stored.entry.accepted or stored.entry.note)
            if (
                is_untouched
                and self._name(stored.entry) == self._name(entry)
                and fingerprint(stored.entry) == fingerprint(entry)
            ):
                self.earlier.remove(stored)
                return self._corpus.update(stored, entry)
        return self._corpus.add(self._name(entry), entry)

    def discard(self, draft: Stored) -> None:
        draft.path.unlink(missing_ok=True)

    def keep(self, entry: Entry, draft: Stored | None) -> Stored:
        """In place of its draft, if that has the right name. Another run may have saved the same finding meanwhile."""
        name = self._name(entry)
        with self._corpus.locked():
            if twin := self._corpus.twin(name, entry, self._paths):
                return twin
            kept = self._corpus.update(draft, entry) if draft and draft.id == name else self._corpus.add(name, entry)
        self._paths.add(kept.path)
        return kept

    def update(self, stored: Stored, entry: Entry) -> Stored:
        return stored if entry == stored.entry else self._corpus.update(stored, entry)

    def _name(self, entry: Entry) -> str:
        assert entry.finding
        return entry.finding.cause.id(self.backend)
