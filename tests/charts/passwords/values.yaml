word: one
