"""Documents: their prose is taken out as texts, and translations are put back in its place."""
