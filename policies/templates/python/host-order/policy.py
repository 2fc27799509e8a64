from capstan_policy import Host, HostOrder, Keys, Setup


class Pack(HostOrder):
    """Takes preferred hosts first, then the fullest, to keep whole hosts free for wide jobs."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("preference", "free-slots")

    def keys(self, host: Host) -> Keys | None:
        """Returns up to four keys, or `None` to veto the host. The smallest keys go first."""
        return -host.preference, host.free_slots
