"""E for TensorBoard's projector: three files, which name each other by relative paths."""

from pathlib import Path

from seq2seq.files import DRAFT_SUFFIX, replacing
from seq2seq.inference.saved import SavedModel
from seq2seq.training.dashboard.markup import directed

_CONFIG, _VECTORS, _LABELS = "projector_config.pbtxt", "embedding.bytes", "embedding_labels.tsv"


class Projector:
    """SummaryWriter.add_embedding would write a new folder each time, and take seconds to spell E out."""

    def __init__(self, folder: Path, model: SavedModel, fresh: bool) -> None:
        """`fresh` says that what is in the folder belongs to another run."""
        self.folder, self.model = folder, model
        stale = [folder / name for name in (_CONFIG, _VECTORS, _LABELS) if fresh]
        for path in (*stale, *folder.glob(f".*{DRAFT_SUFFIX}")):
            path.unlink(missing_ok=True)

    def show(self, step: int) -> None:
        vectors = self.model.network.embedding.weight.detach().float().cpu().numpy()
        if not (self.folder / _LABELS).exists():
            self._write(_LABELS, self._labels().encode())
        self._write(_VECTORS, vectors.tobytes())
        config = (
            f'embeddings {{ tensor_name: "E at step {step}" tensor_shape: {list(vectors.shape)} '
            f'tensor_path: "{_VECTORS}" metadata_path: "{_LABELS}" }}\n'
        )
        self._write(_CONFIG, config.encode())

    def _labels(self) -> str:
        tokenizer = self.model.tokenizer
        rows = (
            f"{directed(piece)}\t{'output' if token < tokenizer.output_size else 'input only'}\n"
            for token, piece in enumerate(tokenizer.pieces(range(tokenizer.size)))
        )
        return "token\trole\n" + "".join(rows)

    def _write(self, name: str, content: bytes) -> None:
        with replacing(self.folder / name) as file:
            file.write(content)
