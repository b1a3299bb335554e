"""Torch modules. Tensors are [batch, time, agent, entity or action, feature], without the axes that do not apply."""
