"""The paper's learning equations, one function each, on plain tensors."""

import torch
from torch import Tensor


def state_value(confidences: Tensor, *, wrong_reward: float) -> Tensor:
    """Eq. 8: the reward to expect from the links that pipeline inference makes, as a scalar.

    `confidences`, `[links]`, are the discriminator's D for each, and `wrong_reward` is δʰ.
    """
    return (confidences + wrong_reward * (1 - confidences)).sum()


def advantage(rewards: Tensor, values: Tensor, next_values: Tensor, *, discount: float) -> Tensor:
    """The bracket of Eq. 7: the gain from doing this subtask first. All are `[transitions]`."""
    return rewards + discount * next_values - values


def actor_loss(action_log_probs: Tensor, advantages: Tensor) -> Tensor:
    """Eq. 7: the loss whose gradient is minus the policy gradient. Both are `[transitions]`."""
    return -(advantages.detach() * action_log_probs).mean()


def off_policy_loss(
    step_log_probs: Tensor, behaviour_log_probs: Tensor, returns: Tensor, *, max_ratio: float
) -> Tensor:
    """Eq. 9: the scalar loss whose gradient is minus the off-policy gradient.

    Args:
        step_log_probs: The policy's, `[trajectories, steps]`, padded with zeros.
        behaviour_log_probs: The behaviour policy's, in the same shape.
        returns: `[trajectories]`.
        max_ratio: The cap on an importance ratio. The behaviour policy spreads itself over every
            candidate, so a gold name's ratio grows with the length of the list.
    """
    ratios = (step_log_probs - behaviour_log_probs).detach().exp().clamp(max=max_ratio)
    return -(returns[:, None] * ratios * step_log_probs).sum()


def entropy(log_probs: Tensor) -> Tensor:
    """The entropy in nats, `[rows]`, of each row of `log_probs`, `[rows, actions]`."""
    return torch.special.entr(log_probs.exp()).sum(1)
