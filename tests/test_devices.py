"""Tensors stay on their device in each stage and mode. It needs no GPU: two are simulated."""

import copy
import pickle

import numpy as np
import pytest
import spacy
import srsly
import tiny
import torch
from simulated_gpu import DeviceError, simulated_gpus
from torch.optim.optimizer import register_optimizer_step_post_hook

TEXTS = tiny.sentences(12, seed=0)
# The last needs several windows.
MARKED = [*tiny.sentences(3, seed=1), "", " ".join(TEXTS[:2])]
EPOCHS = [("pretrain", 1), ("supervised", 1), ("supervised", 2), ("low_level", 1)]
EPOCHS += [("rl", 1), ("rl", 2)]


@pytest.fixture
def gpus():
    with simulated_gpus() as gpus:
        yield gpus


@pytest.fixture(scope="module")
def config(tmp_path_factory, bert):
    return tiny.write_project(
        tmp_path_factory.mktemp("devices"),
        encoder=bert,
        entities=tiny.ENTITIES,
        train=TEXTS,
        dev=TEXTS[:2],
        settings={
            "components.he2eel.precision": "auto",
            "components.he2eel.model": tiny.EVERY_PART,
            "stages.pretrain.epochs": 1,
            "stages.supervised.epochs": 2,
            "stages.rl": {"method": "algorithm_1", "epochs": 2, "steps_per_epoch": 4},
            "stages.low_level": {"epochs": 1, "steps_per_epoch": 2, "batch_size": 8},
        },
    )


def agent(nlp):
    return nlp.get_pipe("he2eel").agent


def devices(nlp):
    return {str(tensor.device) for tensor in [*agent(nlp).parameters(), *agent(nlp).buffers()]}


def link(nlp, *, given=False):
    texts = [tiny.record(marked)["text"] for marked in MARKED]
    docs = [nlp.make_doc(text) for text in texts]
    for doc, marked in zip(docs, MARKED, strict=True) if given else ():
        doc.ents = [doc.char_span(s["start"], s["end"], "X") for s in tiny.record(marked)["spans"]]
    return [found for doc in nlp.pipe(docs) for found in tiny.scored_links(doc)]


def assert_same_links(found, expected):
    assert len(expected) > 3
    assert found == [(*each[:-1], pytest.approx(each[-1], abs=1e-3)) for each in expected]


def update(nlp):
    return nlp.update(tiny.examples(nlp, TEXTS[:4]))["he2eel"]


def epochs(output):
    return [(row["stage"], row["epoch"]) for row in srsly.read_jsonl(output / "log.jsonl")]


def test_training_goes_through_every_stage_and_resumes_on_the_gpu(config, tmp_path):
    output, stepped = tmp_path / "output", set()

    def stop_in_a_second_epoch(optimizer, *_):
        if isinstance(optimizer, torch.optim.LBFGS):  # Calibration, which is meant for the CPU.
            return
        for state in optimizer.state.values():
            stepped.update(str(tensor.device) for tensor in state.values())
        if (output / "log.jsonl").exists() and epochs(output)[-1] in stops:
            stops.remove(epochs(output)[-1])
            raise InterruptedError

    stops = [("supervised", 1), ("rl", 1)]
    train = ("train", config, "--output", output, "--gpu-id", 1, "--resume")
    with simulated_gpus(), register_optimizer_step_post_hook(stop_in_a_second_epoch):
        for _ in range(len(stops)):
            with pytest.raises(InterruptedError):
                tiny.he2eel(*train)
        tiny.he2eel(*train)
    assert epochs(output) == [*EPOCHS, ("tuning", 1)]
    assert stepped == {"cuda:1"}
    assert devices(tiny.load(output / "model-best")) == {"cpu"}


@pytest.mark.parametrize("kind", ["bert", "longformer"])
def test_update_changes_the_weights_on_the_gpu(kind, table, gpus, request):
    nlp = spacy.blank("xx")
    settings = tiny.linker_config(request.getfixturevalue(kind), table)
    nlp.add_pipe("he2eel", config={**settings, "device": "cuda:1"})
    nlp.initialize(lambda: tiny.examples(nlp, TEXTS))
    before = copy.deepcopy(agent(nlp).state_dict())
    assert update(nlp) > 0
    assert devices(nlp) == {"cuda:1"}
    assert not all(before[name].equal(now) for name, now in agent(nlp).state_dict().items())


@pytest.mark.parametrize("theirs", ["cpu", "cuda:0"])
def test_encoder_from_a_transformer_on_any_device(theirs, bert, table, gpus):
    nlp = spacy.blank("xx")
    model = {"name": str(bert), "get_spans": tiny.MODEL["get_spans"]}
    source = nlp.add_pipe("transformer", config={"model": model})
    source.initialize(lambda: tiny.examples(nlp, TEXTS[:1]), nlp=nlp)
    source.model.transformer.to(theirs)
    linker = nlp.add_pipe("he2eel", config={**tiny.linker_config(bert, table), "device": "cuda:1"})
    linker.initialize(list, nlp=nlp, encoder_from="transformer")
    assert linker.update(tiny.examples(nlp, TEXTS[:4]), sgd=nlp.create_optimizer())["he2eel"] > 0
    assert devices(nlp) == {"cuda:1"}
    assert str(source.model.transformer.device) == theirs


@pytest.mark.parametrize("mentions", ["detect", "given"])
@pytest.mark.parametrize("candidates", ["all", "aliases", "vectors"])
@pytest.mark.parametrize("inference", tiny.INFERENCES)
def test_the_gpu_links_as_the_cpu_does(every_part, inference, candidates, mentions):
    settings = {**tiny.INFERENCES[inference], "candidates": candidates, "mentions": mentions}
    expected = link(tiny.load(every_part, device="cpu", **settings), given=mentions == "given")
    with simulated_gpus():
        nlp = tiny.load(every_part, device="cuda:1", **settings)
        assert_same_links(link(nlp, given=mentions == "given"), expected)
        assert devices(nlp) == {"cuda:1"}


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)]
)
def test_the_precision_follows_the_gpu(every_part, capability, dtype):
    with simulated_gpus(capability=capability):
        nlp, seen = tiny.load(every_part, device="cuda", precision="auto"), set()
        layer = agent(nlp).encoder.transformer.encoder.layer[0].intermediate
        layer.register_forward_hook(lambda module, inputs, result: seen.add(result.dtype))
        assert link(nlp)
    assert seen == {dtype}


def test_what_a_gpu_saves_opens_on_any_device(every_part, tmp_path, gpus):
    nlp = tiny.load(every_part, device="cuda")
    update(nlp)
    expected = link(nlp)
    nlp.to_disk(tmp_path / "saved")
    copies = {
        "cpu": tiny.load(tmp_path / "saved", device="cpu"),
        "cuda:0": pickle.loads(pickle.dumps(nlp)),
        "cuda:1": tiny.load(every_part, device="cuda:1").from_bytes(
            nlp.to_bytes(exclude=["config.cfg"])
        ),
    }
    for device, other in copies.items():
        assert_same_links(link(other), expected)
        assert devices(other) == {device}


FAULTS = {
    "a CPU tensor": lambda hidden: hidden + torch.zeros(hidden.shape),
    "the other GPU's tensor": lambda hidden: hidden + torch.zeros(hidden.shape, device="cuda:1"),
    "a GPU's index into the CPU": lambda hidden: torch.zeros(1)[(0 * hidden).long()],
    "numpy()": lambda hidden: hidden.detach().numpy(),
    "asarray": lambda hidden: np.asarray(hidden.detach()),
}


@pytest.mark.parametrize("use", [link, update])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(every_part, fault, use, gpus):
    def plant(module, inputs, result):
        FAULTS[fault](result.last_hidden_state)

    nlp = tiny.load(every_part, device="cuda")
    agent(nlp).encoder.transformer.register_forward_hook(plant)
    with pytest.raises(DeviceError):
        use(nlp)


def test_a_result_left_on_the_cpu_is_caught_where_the_package_trains_on_it(config, tmp_path, gpus):
    def plant(module, inputs, result):
        if module.training and hasattr(result, "last_hidden_state"):
            result.last_hidden_state = result.last_hidden_state.cpu()

    hook = torch.nn.modules.module.register_module_forward_hook(plant)
    with hook, pytest.raises(DeviceError):
        tiny.train(config, tmp_path / "output", device="cuda")


class TestTheSimulation:
    @pytest.fixture
    def tensors(self, gpus):
        return torch.ones(2, device="cuda"), torch.ones(2)

    @pytest.mark.parametrize(
        ("device", "operation"),
        [
            ("cuda:0", lambda gpu, cpu: cpu.sum() * gpu),
            ("cuda:0", lambda gpu, cpu: gpu[cpu.long()]),
            ("cuda:0", lambda gpu, cpu: gpu.copy_(cpu)),
            ("cuda:0", lambda gpu, cpu: cpu.to(gpu)),
            ("cuda:0", lambda gpu, cpu: gpu.new_zeros(0).half()),
            ("cuda:0", lambda gpu, cpu: copy.deepcopy(gpu)),
            ("cuda:0", lambda gpu, cpu: torch.autograd.grad(gpu.requires_grad_().sum(), gpu)[0]),
            ("cuda:1", lambda gpu, cpu: gpu.cuda(1).max(0).indices),
            ("cuda:1", lambda gpu, cpu: torch.as_tensor(cpu, device="cuda:1")),
            ("cpu", lambda gpu, cpu: torch.as_tensor(gpu, device="cpu")),
            ("cpu", lambda gpu, cpu: gpu.cpu()),
            ("cpu", lambda gpu, cpu: cpu[gpu.argmax()]),
            ("cpu", lambda gpu, cpu: torch.tensor(gpu.tolist())),
            ("cpu", lambda gpu, cpu: torch.from_numpy(gpu.numpy(force=True))),
        ],
    )
    def test_it_allows_what_cuda_allows(self, tensors, device, operation):
        result = operation(*tensors)
        assert str(result.device) == device
        assert (result.is_cpu, result.is_cuda) == (device == "cpu", device != "cpu")
        assert [str(tensor.device) for tensor in tensors] == ["cuda:0", "cpu"]

    @pytest.mark.parametrize(
        "operation",
        [
            lambda gpu, cpu: gpu[:1] * cpu[:1],
            lambda gpu, cpu: gpu + gpu.to("cuda:1").sum(),
            lambda gpu, cpu: torch.stack([gpu.sum(), cpu.sum()]),
            lambda gpu, cpu: cpu.sum().add_(gpu.sum()),
            lambda gpu, cpu: cpu[gpu > 0],
            lambda gpu, cpu: gpu.index_select(0, cpu.long()),
            lambda gpu, cpu: gpu.__setitem__([0, 1], cpu),
            lambda gpu, cpu: setattr(gpu, "grad", cpu),
            lambda gpu, cpu: np.array([gpu.sum()]),
            lambda gpu, cpu: cpu.to("cuda:2"),
        ],
    )
    def test_it_refuses_what_cuda_refuses(self, tensors, operation):
        with pytest.raises(DeviceError):
            operation(*tensors)

    @pytest.mark.parametrize(
        ("n_copies", "operation"),
        [
            (0, lambda gpu, cpu: (gpu * 2).to("cuda").half()[0]),
            (0, lambda gpu, cpu: gpu[gpu.long()]),
            (0, lambda gpu, cpu: torch.as_tensor(gpu, device="cuda")),
            (0, lambda gpu, cpu: torch.arange(2, device="cuda")),
            (0, lambda gpu, cpu: torch.tensor(cpu.cpu()[[0, 1]].tolist()).numpy()),
            (1, lambda gpu, cpu: cpu.to("cuda")),
            (1, lambda gpu, cpu: gpu.cpu()),
            (1, lambda gpu, cpu: gpu.numpy(force=True)),
            (1, lambda gpu, cpu: gpu.tolist()),
            (1, lambda gpu, cpu: gpu.sum().item()),
            (1, lambda gpu, cpu: bool(gpu.any())),
            (1, lambda gpu, cpu: gpu.copy_(cpu)),
            (1, lambda gpu, cpu: torch.tensor([1], device="cuda")),
            (1, lambda gpu, cpu: torch.as_tensor(np.ones(2), device="cuda")),
            (1, lambda gpu, cpu: gpu.new_tensor([1])),
            (1, lambda gpu, cpu: gpu[[0, 1]]),
            (1, lambda gpu, cpu: gpu[np.arange(2)]),
            (1, lambda gpu, cpu: gpu[cpu.long()]),
            (1, lambda gpu, cpu: gpu.__setitem__(slice(2), cpu)),
            (2, lambda gpu, cpu: gpu[None][range(1), [0]]),
            (2, lambda gpu, cpu: [float(number) for number in gpu]),
            (2, lambda gpu, cpu: torch.tensor(list(gpu))),
        ],
    )
    def test_it_counts_copies(self, gpus, tensors, n_copies, operation):
        operation(*tensors)
        assert gpus.copies.total() == n_copies

    def test_gradients_lie_with_their_parameters(self, gpus):
        layer = torch.nn.Linear(2, 1).to("cuda:1")
        layer(torch.ones(2, device="cuda:1")).cpu().sum().backward()
        assert str(layer.weight.grad.device) == "cuda:1"

    def test_it_records_which_gpu_was_waited_for(self, gpus):
        assert not torch.cuda.is_initialized()
        torch.cuda.synchronize()
        torch.cuda.synchronize("cuda:1")
        torch.cuda.set_device(1)
        torch.cuda.synchronize()
        assert list(map(str, gpus.synchronized)) == ["cuda:0", "cuda:1", "cuda:1"]
        assert torch.cuda.is_initialized()
