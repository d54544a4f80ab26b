"""Any folder of sound files. Each file is a recording, or a numbered part of one."""

from pathlib import Path

from ostinato.datamodules.corpora.listing import Listing, Source, audio_files
from ostinato.datamodules.recordings import strip_part_number


def list_sources(folder: Path) -> Listing:
    listing = Listing()
    # A recording is named without the suffix, so that a WAV file and its MP3 copy are one recording.
    listing.sources = [Source(name, name.rpartition(".")[0]) for name in audio_files(folder, listing)]
    listing.groups = {source.recording: strip_part_number(source.recording) for source in listing.sources}
    return listing
