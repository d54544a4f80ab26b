"""The error for a sound file that can't be used."""


class UnusableAudio(Exception):
    """The message is the reason, without the file's name. `prepare` lists it and goes on; other verbs stop."""

    def __init__(self, reason: str, remedy: str = "Export it again, for instance as a WAV file.") -> None:
        super().__init__(reason)
        self.remedy = remedy
