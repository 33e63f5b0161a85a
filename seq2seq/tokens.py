"""The tokens that every vocabulary reserves."""

PAD = 0
UNK = 1
SOS = 2
EOS = 3

REVERSE_TAG, SYNTHETIC_TAG = (SOS,), (EOS,)
"""What goes before a source to ask for the reverse direction, or to mark a back-translated pair.

Neither id occurs in a text's tokens, and every kind of vocabulary has both.
"""

_MARKS = "".join(map(chr, range(0xFDD0, 0xFDEC)))
"""In a text, a placeholder is one of the characters that Unicode leaves to programs for their inner use."""
NUMBERS, FIELDS, TERMS, OPENINGS, CLOSINGS = KINDS = (
    _MARKS[:8],
    _MARKS[8:14],
    _MARKS[14:20],
    _MARKS[20:24],
    _MARKS[24:],
)
PLACEHOLDERS = {
    mark: name.format(number)
    for marks, name in zip(KINDS, ("<number{}>", "<field{}>", "<term{}>", "<tag{}>", "</tag{}>"), strict=True)
    for number, mark in enumerate(marks, 1)
}
"""Each placeholder's character, and its name among an output's tokens."""
