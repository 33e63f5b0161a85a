"""The shape of a model."""

from dataclasses import dataclass, replace

from seq2seq.errors import require
from seq2seq.options import check_fields, number

TRANSLATOR_ONLY = (
    *("encoder_size", "encoder_layers", "bidirectional"),
    *("attention", "attention_type", "heads", "coverage", "feedback"),
)
LANGUAGE_MODEL_ONLY = ("window", "carry_state")


@dataclass(frozen=True)
class ModelConfig:
    """The network. A language model is a translator's decoder without the encoder."""

    cell: str = "lstm"
    """The recurrent cell, in the encoder and the decoder: rnn, gru, lstm, or your own as FILE.py:CLASS."""
    embedding_size: int = number(256, 1, 4096)
    """The length of each row of E. If you set no size, they follow the corpus, the budget and the machine."""
    hidden_size: int | None = number(None, 1, 8192)
    """The size of the decoder's state. By default 256, or 512 for a language model whose budget allows."""
    decoder_layers: int = number(1, 1, 16)
    """Recurrent layers in the decoder. Those above the first also read what attention found."""
    encoder_size: int | None = number(None, 1, 8192)
    """The size of the encoder's state in each direction. By default they add up to the decoder's."""
    encoder_layers: int = number(1, 1, 16)
    """Recurrent layers in the encoder."""
    bidirectional: bool = True
    """Read the source backwards as well as forwards."""
    attention: bool = True
    """Let the decoder look back at the source. Without it, the encoder's last state is the whole sentence."""
    attention_type: str = "multihead"
    """multihead, additive (Bahdanau), dot or general (Luong), or your own as FILE.py:CLASS."""
    heads: int = number(4, 1, 64)
    """The positions that multihead attention looks at in one step."""
    coverage: bool = True
    """Tell multihead attention where it has already looked."""
    feedback: bool = True
    """Feed the decoder the token that it last produced. Without it, every step is fed sos."""
    feedforward_size: int | None = number(None, 0, 32768)
    """The width of a hidden layer before the softmax. By default 512 for a translator, else 0: none."""
    tie_embeddings: bool = True
    """Use E as the output layer too. Otherwise that has its own weights, as wide as the decoder's state."""
    plain: bool = False
    """Bare stacked cells, as in a textbook: no layer norm, residual connections or scaling of E."""
    window: int = number(64, 1, 4096)
    """A language model's BPTT is truncated after this many tokens; the state goes on."""
    carry_state: bool = False
    """Carry a language model's state from each line to the next, as through one long document."""

    def __post_init__(self) -> None:
        check_fields(self)
        require(
            self.attention or self.attention_type == "multihead",
            "--attention-type chooses an attention, and --no-attention leaves it out. Give one.",
        )

    def sized(self, translates: bool) -> "ModelConfig":
        """With the sizes that were left unset filled in."""
        require(
            not (translates and self.attention and self.attention_type == "multihead")
            or self.embedding_size % self.heads == 0,
            f"--embedding-size {self.embedding_size} must be a multiple of --heads {self.heads}.",
        )
        hidden = self.hidden_size or (256 if translates else 512)
        encoder = self.encoder_size or max(1, hidden // (1 + self.bidirectional))
        usual = 512 if translates and not self.plain else 0
        feedforward = usual if self.feedforward_size is None else self.feedforward_size
        return replace(
            self,
            hidden_size=hidden,
            encoder_size=encoder if translates else None,
            feedforward_size=feedforward,
        )
