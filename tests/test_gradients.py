"""Every shipped config, on the tiny encoder, trains all that it builds."""

import pytest
import spacy
import tiny
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.training.run import Run

pytestmark = pytest.mark.filterwarnings("ignore:.*W095")
each_config = pytest.mark.parametrize("name", sorted(p.name for p in tiny.CONFIGS.glob("*.cfg")))

TEXTS = tiny.sentences(18, seed=0)
LEVELS = ("high_level", "low_level.discriminator")
# For each of the levels, the loss that is reinforcement and no supervision.
TERMS = {"reward": ("reward", "reward"), "algorithm_1": ("actor", "choice")}
UNUSED = {"encoder.transformer.pooler.dense.weight", "encoder.transformer.pooler.dense.bias"}
# These take the place of a config's own settings. Where it has none, none is added.
SMALL = {
    "nlp.lang": "xx",
    "components.he2eel.model.hidden_width": 32,
    "components.he2eel.model.name_width": 16,
    "components.he2eel.model.transformer_config.num_hidden_layers": 1,
    "stages.distil.layers": [0],
    "stages.distil.steps": 2,
    "stages.word_vectors.steps": 2,
    # Enough for the high level to propose something.
    "stages.supervised.batch_pieces": 48,
    "stages.supervised.learn_rate": 0.02,
    # Each step of Algorithm 1 then updates both levels.
    "stages.rl.actor_rate": 1.0,
    "stages.rl.low_level_rate": 1.0,
}


@pytest.fixture
def start(bert, table, tmp_path):
    """Starts a run of the config, with few steps in each of its stages, or in the one named."""

    def start(name, *, only=None, **rl):
        config = spacy.util.load_config(tiny.CONFIGS / name)
        own = spacy.util.dict_to_dot(config)
        corpus = str(tiny.write_corpus(tmp_path / "train.spacy", TEXTS))
        changes = {key: value for key, value in SMALL.items() if key in own}
        changes |= {"paths.train": corpus, "paths.tables": corpus, "paths.kb": str(table)}
        changes |= {"components.he2eel.precision": "fp32"}
        changes |= {f"stages.rl.{key}": value for key, value in rl.items()}
        if own["components.he2eel.pretrained"]:  # This release's has the starter's layout.
            changes["components.he2eel.pretrained"] = str(tiny.RELEASES / "0.1.1/pipeline")
        else:
            changes["components.he2eel.model.name"] = str(bert)
        config = config.merge(spacy.util.dot_to_dict(changes))
        for stage, settings in config["stages"].items():
            if settings.get("epochs"):
                # A reviser starts out changing nothing, so its first step reaches one layer alone.
                settings["epochs"] = 2 if stage == "revision" else 1
            if only not in (None, stage):
                settings |= dict.fromkeys({"epochs", "steps"} & settings.keys(), 0)
        if "low_level" in config["stages"]:
            config["stages"]["low_level"] |= {"steps_per_epoch": 2, "batch_size": 16}
            del config["stages"]["low_level"]["emphasis"]  # These texts have no kinds.
            config["stages"]["word_vectors"] |= {"names": 5, "descriptions": 5, "runs_of_words": 5}
        return Run(config, tmp_path / "out", gpu_id=-1, resume=False, with_dev=False)

    return start


@each_config
@pytest.mark.parametrize("method", TERMS)
def test_one_step_of_reinforcement_moves_both_policies(start, monkeypatch, name, method):
    run = start(name, only="rl", method=method, steps_per_epoch=1, follow_gold=1.0)
    levels = [list(run.linker.agent.get_submodule(level).parameters()) for level in LEVELS]
    before, reached, steps = [[w.detach().clone() for w in level] for level in levels], [], []

    def noting_the_terms(modules, losses_of, batch):
        def noted(part):
            losses = losses_of(part)
            for term, level in zip(TERMS[method], levels, strict=True):
                own = torch.autograd.grad(losses[term], level, retain_graph=True, allow_unused=True)
                reached.append(any(gradient is not None and gradient.any() for gradient in own))
            return losses

        return add_gradients(modules, noted, batch)

    def without_decay(optimizer, *_):
        steps.append(optimizer)
        for group in optimizer.param_groups:
            group["weight_decay"] = 0

    for module in ("training.stages", "learning.reinforcement"):
        monkeypatch.setattr(f"spacy_he2eel.{module}.add_gradients", noting_the_terms)
    with register_optimizer_step_pre_hook(without_decay):
        run.run_stages(dict)
    assert len(steps) == 1 and reached == [True, True]
    for old, new in zip(before, levels, strict=True):
        assert not all(map(torch.equal, old, new))


@each_config
def test_every_weight_gets_a_gradient_in_some_stage(start, name):
    run, reached = start(name, steps_per_epoch=8), set()

    def note(optimizer, *_):
        for group in optimizer.param_groups:
            reached.update(w for w in group["params"] if w.grad is not None and w.grad.any())

    with register_optimizer_step_pre_hook(note):
        run.run_stages(dict)
        if run.plan.revision.epochs:
            run.add_reviser(run.linker)
    weights = dict(run.linker.agent.named_parameters())
    assert any("reviser" in key for key in weights) == bool(run.plan.revision.epochs)
    idle = {key for key, w in weights.items() if w.requires_grad and w.numel() and w not in reached}
    assert idle == UNUSED
