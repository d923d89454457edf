"""Makes a dataset of other people's Atari recordings."""

from collections.abc import Sequence

from tabiya.core.inputs import identify
from tabiya.core.progress import Progress
from tabiya.core.settings import fingerprint
from tabiya.core.store import Store
from tabiya.data.datasets import Dataset, DatasetWriter, find_made_from
from tabiya.data.recordings import EpisodeWriter, finish_recording
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.atari.games import require_game
from tabiya.domains.atari.importers.base import folder_game
from tabiya.domains.atari.importers.sources import Source


def import_recordings(
    store: Store, name: str, sources: Sequence[Source], game: str | None = None
) -> Dataset:
    """Without `game`, each source's metadata or folder names its own."""
    game, contents = game and require_game(game), []
    with Progress("identify", "recordings", len(sources)) as progress:
        for source in sources:
            named = game or folder_game(source.files[0])
            file_hashes = [identify(str(file)) for file in source.files]
            contents.append([named, *file_hashes, *source.get_import_key(game)])
            progress.advance(1)
    origin = {"files": fingerprint(contents)}
    if dataset := find_made_from(store, name, origin, "import"):
        return dataset
    writer = DatasetWriter(store, name)
    episodes = EpisodeWriter(writer)
    with Progress("import", "steps") as progress:
        for number, source in enumerate(sources, 1):
            progress.note = f"recording {number:,} of {len(sources):,}"
            for episode in source.episodes(game):
                episodes.add(episode)
                progress.advance(len(episode.actions))
    about = {"shape": SHAPE, "sources": [str(source.files[0]) for source in sources]}
    dataset = finish_recording(writer, episodes.finish(), "atari", origin, about)
    find_made_from(store, name, origin, "import")  # another writer may have won
    return dataset
