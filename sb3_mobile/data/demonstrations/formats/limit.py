"""The limit on how much is read from disk."""

MAX_BYTES = 2**30


class SizeLimit:
    """Adds up sizes before they are read, over all the files of one source."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._stored = self._loaded = 0

    def count_stored(self, byte_count: int) -> None:
        """Count unpacked bytes that are about to be read."""
        self._stored += byte_count
        self._check_limit(self._stored)

    def count_loaded(self, byte_count: int) -> None:
        """Count rows that are about to be copied: a small pickle can refer to one array many times."""
        self._loaded += byte_count
        self._check_limit(self._loaded)

    def _check_limit(self, byte_count: int) -> None:
        if byte_count > self.max_bytes:
            raise ValueError(
                f"It holds at least {byte_count:,} bytes once unpacked, more than the size limit of "
                f"{self.max_bytes:,}. Use fewer episodes, or raise max_bytes=."
            )
