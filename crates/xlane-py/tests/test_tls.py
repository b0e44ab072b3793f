import numpy as np
import pytest

import xlane


def test_a_link_is_encrypted_where_it_is_tcp(transport):
    with xlane.Engine(tls=True) as owner, xlane.Engine(transport=transport, tls=True) as engine:
        owner.alloc("kv", 1 << 20).write(0, b"\x07" * (1 << 20))
        peer, array = engine.connect(owner.address), np.zeros(1 << 20, np.uint8)
        peer.read(engine.register("mine", array), peer.region("kv"), [(0, 0, 1 << 20)])
        assert (array == 7).all()
        assert peer.encrypted == (transport == "tcp")


def test_the_variable_holds_for_any_secret_unless_the_argument_is_given(monkeypatch):
    monkeypatch.setenv("XLANE_TLS", "1")
    with (
        xlane.Engine(secret="ours") as encrypted,
        xlane.Engine(secret="ours", tls=False) as plain,
        pytest.raises(xlane.Error, match="the peer requires TLS"),
    ):
        plain.connect(encrypted.address)


def test_a_setting_that_is_not_understood_is_an_error(monkeypatch):
    with pytest.raises(TypeError, match="tls must be of type bool"):
        xlane.Engine(tls="off")
    monkeypatch.setenv("XLANE_TLS", "maybe")
    with pytest.raises(xlane.Error, match="XLANE_TLS"):
        xlane.Engine()
