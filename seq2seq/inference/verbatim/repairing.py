"""Gives translations all that must come through from their sources, whatever strategy chose them."""

from dataclasses import replace

from seq2seq.inference.text_model import Output, Task, TextModel
from seq2seq.inference.verbatim.copying import Copies
from seq2seq.inference.verbatim.numbers import in_ascii
from seq2seq.inference.verbatim.placing import Draft, Trace
from seq2seq.inference.word_attention import token_attention


def repair(
    model: TextModel, tag: int, tasks: list[Task], copies: list[Copies], outputs: list[list[Output]]
) -> None:
    """Change the outputs' texts, and leave their tokens and scores. Each source begins with `tag` tokens.

    A second search with the copies required would cost more, and it lowers chrF where this raises it.
    """

    def is_common(word: str) -> bool:
        return len(model.tokenizer.encode_target([word])[0]) == 1

    texts = {
        (i, rank): in_ascii(own.source)
        if own.is_wordless and not (task.request.prefix or task.request.required)
        else own.respelled(output.text, is_common)
        for i, (task, own) in enumerate(zip(tasks, copies, strict=True))
        if own
        for rank, output in enumerate(outputs[i])
    }
    lacking = [(i, rank) for (i, rank), text in texts.items() if copies[i].tags or copies[i].missing(text)]
    traces = _traces(model, tag, [(tasks[i], outputs[i][rank]) for i, rank in lacking])
    drafts = {
        (i, rank): Draft(texts[i, rank], copies[i], trace, model.tokenizer)
        for (i, rank), trace in zip(lacking, traces, strict=True)
    }
    for (i, rank), text in texts.items():
        finished = drafts[i, rank].finished() if (i, rank) in drafts else copies[i].finished(text)
        outputs[i][rank] = replace(outputs[i][rank], text=finished)


def _traces(model: TextModel, tag: int, searches: list[tuple[Task, Output]]) -> list[Trace]:
    written = [model.written(task, output) for task, output in searches]
    network = model.decoding_network(model.members[0])
    weights = token_attention(network, [task.source for task, _ in searches], written, model.device)
    return [
        Trace(task.source[tag:], task.request.prefix, ids, None if own is None else own[:, tag:])
        for (task, _), ids, own in zip(searches, written, weights, strict=True)
    ]
