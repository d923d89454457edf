"""An exported file as a served model, which is loaded again when the file is replaced."""

from pathlib import Path

from tabiya.core.policy import Policy
from tabiya.core.store import Store
from tabiya.learn.checkpoints import policy_of, read_weights


class ModelFile:
    """Serves the current content of `path`, or its last content if the file was deleted."""

    def __init__(self, store: Store, path: Path) -> None:
        self._store = store
        self._path = path
        self._signature: tuple[int, ...] | None = None
        self._version = ""
        # By RUN@STEP: the current weights, and the previous ones for the episodes that they began.
        self.policies: dict[str, Policy] = {}
        self.get_policy()

    def get_policy(self) -> Policy:
        """Return the policy of the file's content. Raise `UserError` if that is not a model."""
        try:
            status = self._path.stat()
        except OSError:
            if not self.policies:
                raise
            return self.policies[self._version]
        signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if signature != self._signature:
            weights = read_weights(self._store, self._path)
            previous = {self._version: self.policies[self._version]} if self.policies else {}
            self.policies = previous | {weights.version: policy_of(weights)}
            self._version = weights.version
            self._signature = signature
        return self.policies[self._version]
