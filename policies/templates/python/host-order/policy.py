from capstan_policy import Host, HostOrder, Keys, Setup


class Pack(HostOrder):
    """Preferred hosts first, then the fullest, which keeps whole hosts free for wide jobs."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("preference", "free-slots")

    def keys(self, host: Host) -> Keys | None:
        """Up to four keys. The host with the smallest is taken first; `None` vetoes the host."""
        return -host.preference, host.free_slots
