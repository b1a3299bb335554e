"""The RLlib integration. No other part of `algorithms` imports Ray."""
