"""The ids that every vocabulary reserves."""

PAD = 0
UNK = 1
SOS = 2
EOS = 3

REVERSE_TAG, SYNTHETIC_TAG = (SOS,), (EOS,)
"""What goes before a source to ask for the reverse direction, or to mark a back-translated pair.

Neither id occurs in a text's tokens, and every kind of vocabulary has both.
"""
