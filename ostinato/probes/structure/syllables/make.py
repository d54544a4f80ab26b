"""Make the shipped syllables again: run this module, with espeak-ng installed. They were made with version 1.51."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from librosa.effects import trim

from ostinato import audio
from ostinato.probes.structure.alphabets import SYLLABLE_SAMPLES, SYLLABLES

CONSONANTS = "b d g p t k l r m n".split()  # noqa: SIM905
VOWELS = {"a": "A:", "i": "i:", "u": "u:", "o": "oU", "e": "eI"}
# A voice with no pitch range and no flutter speaks on one note.
FLAT_VOICE = "name flat\nlanguage en-us\nphonemes en-us\ndictionary en\npitch 120 120\nflutter 0\nroughness 0\n"


def main() -> None:
    version = subprocess.run(["espeak-ng", "--version"], capture_output=True, text=True, check=True).stdout
    installed = Path(version.split("Data at:")[1].strip())
    with tempfile.TemporaryDirectory() as scratch:
        data, spoken = Path(scratch, "espeak-ng-data"), Path(scratch, "spoken.wav")
        (data / "voices").mkdir(parents=True)
        (data / "voices" / "flat").write_text(FLAT_VOICE)
        for part in ("phontab", "phonindex", "phondata", "intonations", "en_dict"):
            (data / part).symlink_to(installed / part)
        # Each consonant with two vowels, and each vowel with four consonants.
        for index, consonant in enumerate(CONSONANTS):
            for vowel in (list(VOWELS)[(index + offset) % len(VOWELS)] for offset in (0, 2)):
                text = f"[[{consonant}'{VOWELS[vowel]}]]"
                command = ["espeak-ng", f"--path={scratch}", "-v", "flat", "-s", "160", "-w", str(spoken), text]
                subprocess.run(command, check=True)
                waveform = audio.read(spoken)
                waveform, _ = trim(waveform, top_db=35, frame_length=64, hop_length=16)
                waveform = waveform[:SYLLABLE_SAMPLES]
                if len(waveform) < SYLLABLE_SAMPLES:
                    raise RuntimeError(f"{text} is too short")
                path = SYLLABLES / f"{consonant}{vowel}.flac"
                soundfile.write(path, 0.9 * waveform / np.abs(waveform).max(), audio.SAMPLE_RATE)


if __name__ == "__main__":
    main()
