"""Secrets given as `${file:PATH}`."""

from harness.shop import ORDER, REFUND, shop


def from_file(target, path):
    return shop(target, auth={"type": "bearer", "token": f"${{file:{path}}}"})


def test_a_rotated_secret_is_used_at_once_and_voids_nothing(reach, target, tmp_path):
    (secret := tmp_path / "token").write_text("first-value-1\n")
    reach.apply(from_file(target, secret))
    agent = reach.agent()
    target.routes["GET"] = lambda request: request.reply(200, {"keys": "first-value-1 second-value-2"})
    assert agent.result("get_order", ORDER) == {"keys": "*** second-value-2"}
    waiting = agent.call("refund_order", REFUND)

    secret.unlink()
    failed = agent.call("get_order", ORDER)["error"]
    assert failed["code"] == "missing_credential" and "No such file" in failed["message"]
    assert "No such file" in reach.apply(from_file(target, secret) | {"description": "The shop."})

    secret.write_text("second-value-2")
    assert agent.result("get_order", ORDER) == {"keys": "*** ***"}
    reach.person("fiona").review(waiting)
    assert agent.wait(waiting)["status"] == "succeeded"
    assert target.received[-1].headers["Authorization"] == "Bearer second-value-2"
    assert "first-value-1" not in str(reach.events())
    form = reach.person("admin").read(reach.page_of("probe", "shop"))
    assert f"${{file:{secret}}}" in form and "second-value-2" not in form


def test_only_a_secret_comes_from_a_file_and_never_from_the_projects_own(reach, target, tmp_path):
    for probe, why in [
        (from_file(target, ".reach/keys.json"), "gateway's own files"),
        (shop(target, version="${file:/etc/hostname}"), "only a secret"),
        (shop(target, auth={"type": "bearer", "token": "a ${file:/etc/hostname}"}), "whole value"),
    ]:
        assert why in reach.attempt("apply", reach.write(probe, name="applied.yaml")).stderr
    reach.apply(from_file(target, link := tmp_path / "link"))
    link.symlink_to(reach.folder / ".reach/keys.json")
    assert "gateway's own files" in reach.agent().call("get_order", ORDER)["error"]["message"]
    assert target.received == []
