"""E for TensorBoard's projector: three files, which name each other by relative paths."""

from pathlib import Path

from seq2seq.checkpoint import SavedModel
from seq2seq.files import replacing
from seq2seq.training.dashboard.markup import directed
from seq2seq.training.folder import PROJECTOR_FILES

_CONFIG, _VECTORS, _LABELS = PROJECTOR_FILES


class Projector:
    """SummaryWriter.add_embedding would write a new folder each time, and take seconds to spell E out."""

    def __init__(self, folder: Path, model: SavedModel) -> None:
        self.folder, self.model = folder, model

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
