import json
import subprocess
import sys
import textwrap


def logged(program, **settings):
    """Logging is process-wide, so each case has a process of its own."""
    set_up = f"""
        import logging, structlog, time
        from streamer.monitoring.logs import configure_logging
        from streamer.settings.monitoring import MonitoringSettings
        configure_logging(MonitoringSettings(**{settings!r}))
        log = structlog.get_logger()
    """
    source = textwrap.dedent(set_up) + textwrap.dedent(program)
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stderr


def test_off_a_terminal_our_lines_and_libraries_lines_are_json():
    output = logged("""
        log.info("restored", partition=3)
        log.debug("too fine")
        logging.getLogger("aiokafka").warning("lost node %s", 7)
    """)
    ours, theirs = map(json.loads, output.splitlines())
    assert (ours["event"], ours["level"], ours["partition"]) == ("restored", "info", 3)
    assert (theirs["event"], theirs["level"], theirs["logger"]) == ("lost node 7", "warning", "aiokafka")


def test_repeats_are_held_back_and_then_counted():
    output = logged("""
        now = [60_000]
        time.time, time.time_ns = lambda: now[0], lambda: now[0] * 10**9
        for repeats in (1000, 1):
            for attempt in range(repeats):
                log.warning("Redis is down", attempt=attempt)
                logging.getLogger("aiokafka").error(f"attempt {attempt} failed")
            log.warning("something else")
            now[0] += 60
    """)
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line.get("suppressed") for line in lines] == [None] * 11 + [995, 995, None]


def test_secrets_stay_out_even_at_debug_level():
    output = logged(
        """
        import types
        secret = "hunter" + "2"
        log.info("connecting", url=f"rediss://user:{secret}@cache:6379/0", sasl_password=secret)
        logging.getLogger("aiokafka").debug("request %s", secret)
        try:
            raise ConnectionError(f"no route to redis://:{secret}@cache")
        except ConnectionError as error:
            log.exception("failed", error=error)
        """,
        log_level="debug",
        log_format="console",
    )
    assert "hunter2" not in output
    assert "rediss://***@cache:6379/0" in output
    assert "ConnectionError: no route" in output


def test_a_name_cannot_drive_the_terminal_or_forge_a_line():
    output = logged(r'log.warning("refused", stream="\x1b[2J\nforged")', log_format="console")
    assert "\x1b" not in output
    assert len(output.splitlines()) == 1
    assert "forged" in output
