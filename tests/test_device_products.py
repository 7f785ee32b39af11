"""A GPU searches a KB's vectors itself, and finds what the host finds."""

import gc

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_gpu import simulated_gpus

from spacy_he2eel.inference import device_products
from spacy_he2eel.inference.device_products import DeviceProducts
from spacy_he2eel.kb import products
from spacy_he2eel.kb.products import Products, Searched, lengths_of

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(0, 40), st.integers(1, 9), st.integers(1, 12))
def test_the_same_rows_in_the_same_order(device, seed, n_rows, n_queries, count):
    rng = np.random.default_rng(seed)
    # So few values make many scores equal, and some negative or zero.
    codes, queries = (rng.integers(-2, 3, (n, 4), np.int8) for n in (n_rows, n_queries))
    searched = Searched(codes, lengths_of(codes), rng.random(n_rows) < 0.3)
    vectors, directions = codes.astype(np.float32), queries.astype(np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device_products, "_ROWS_AT_ONCE", 7)
        patch.setattr(device_products, "_QUERIES_AT_ONCE", 4)
        host, own = Products(), DeviceProducts(torch.device(device))
        assert np.array_equal(own.top(searched, queries, count), host.top(searched, queries, count))
        found = (sorted(zip(*x.above(vectors, directions, 2), strict=True)) for x in (host, own))
        assert next(found) == next(found)


def test_a_copy_goes_with_its_array():
    own, vectors = DeviceProducts(torch.device("cpu")), np.eye(3, dtype=np.float32)
    own.above(vectors, np.eye(3, dtype=np.float32), 1)
    assert len(own._copies) == 1
    del vectors
    gc.collect()
    assert not own._copies


def test_linking_on_a_gpu_multiplies_nothing_on_the_host(trained, monkeypatch):
    def links(nlp):
        return tiny.links(nlp("Then Norvik Bankk rose, and we met Café Lumo."))

    expected = links(tiny.load(trained, candidates="vectors"))
    monkeypatch.setattr(products, "top_of_all", lambda *_: pytest.fail("searched on the host"))
    monkeypatch.setattr(Products, "above", lambda *_: pytest.fail("multiplied on the host"))
    with simulated_gpus():
        nlp = tiny.load(trained, candidates="vectors", device="cuda", precision="fp32")
        assert links(nlp) == expected != []
