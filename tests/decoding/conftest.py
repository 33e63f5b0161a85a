import pytest

from tests.decoding import toys


@pytest.fixture(params=[None, "cpu"], ids=["numpy", "torch"])
def both_libraries(request, monkeypatch):
    """Search on NumPy's arrays, as a CPU does, and on PyTorch's, as a GPU does."""
    monkeypatch.setattr(toys, "DEVICE", request.param)
