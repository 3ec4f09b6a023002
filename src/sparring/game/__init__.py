"""The game between the attacker and the defender."""

from sparring.game.round import Game, Safeguards
from sparring.game.schedule import rows_of_round

__all__ = ["Game", "Safeguards", "rows_of_round"]
