"""The layouts that `prepare` reads. Each is a module with a function `list_sources(folder, **options) -> Listing`."""

CORPORA = ("folder", "librispeech", "fma", "audioset")
