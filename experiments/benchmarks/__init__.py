"""Speed against peers, side by side in one run and at equal accuracy."""
