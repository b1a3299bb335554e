"""Errors that training reports to the user without a traceback."""


class DivergenceError(ArithmeticError):
    """Training met a NaN or an infinity. The message names the quantity, the episode and a remedy."""
