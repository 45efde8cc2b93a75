"""Pure functions from state to rows of text. Colours are named here and given in the stylesheet."""
