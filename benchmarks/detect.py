"""Precision, recall and cost of `detect`, on generated text: `python -m benchmarks.detect`."""

import json
import random
import time
import uuid
from collections.abc import Callable

import phonenumbers
from stdnum import iban, luhn
from stdnum.iso7064 import mod_11_2

from reach_platform.gateway.shaping.mask import Masker

KINDS = ["email", "phone", "bank_card", "cn_id", "iban"]
SENTENCES = [
    "客户的是{}，请尽快处理。",
    "备注：{}已确认",
    "Please use {} for this.",
    "ref={};",
    "{}",
    "Sent ({}) today",
]
EACH = 1000
chance = random.Random(7)


def digits(count: int) -> str:
    return "".join(chance.choices("0123456789", k=count))


def maybe_grouped(text: str) -> str:
    return chance.choice([text, " ".join(text[n : n + 4] for n in range(0, len(text), 4))])


def card() -> str:
    prefix, length = chance.choice([("4", 16), ("53", 16), ("62", 16), ("62", 19), ("35", 16)])
    body = prefix + digits(length - len(prefix) - 1)
    return maybe_grouped(body + luhn.calc_check_digit(body))


def cn_id() -> str:
    body = f"{chance.choice(['110105', '310104', '440305'])}{chance.randint(1950, 2010)}0{chance.randint(1, 9)}1{digits(4)}"
    return body + mod_11_2.calc_check_digit(body)


def account() -> str:
    country, body = chance.choice([("DE", "37040044" + digits(10)), ("GB", "WEST" + digits(14))])
    return maybe_grouped(country + iban.calc_check_digits(f"{country}00{body}") + body)


def phone(regions: list[str], style: int) -> str:
    example = phonenumbers.example_number_for_type(
        chance.choice(regions), phonenumbers.PhoneNumberType.MOBILE
    )
    assert example and example.national_number
    example.national_number += chance.randrange(100)
    return phonenumbers.format_number(example, style)


STYLE = phonenumbers.PhoneNumberFormat
PERSONAL: dict[str, Callable[[], str]] = {
    "email": lambda: (
        f"{chance.choice(['li.lei', 'a_b', 'x+tag', ''])}{digits(3)}@{chance.choice(['example.com', 'mail.example.org'])}"
    ),
    "Chinese mobile": lambda: chance.choice(["138", "159", "186", "177"]) + digits(8),
    "phone with +": lambda: phone(
        ["CN", "US", "GB", "DE", "FR", "JP", "IN", "BR"], chance.choice([STYLE.E164, STYLE.INTERNATIONAL])
    ),
    "national phone: CN, US, GB": lambda: phone(["CN", "US", "GB"], STYLE.NATIONAL),
    "national phone: DE, FR, JP, IN, BR": lambda: phone(["DE", "FR", "JP", "IN", "BR"], STYLE.NATIONAL),
    "bank card": card,
    "Chinese ID": cn_id,
    "IBAN": account,
}
OTHER: dict[str, Callable[[], str]] = {
    "dated order number": lambda: (
        f"2026{chance.randint(10, 12)}{chance.randint(10, 28)}{digits(chance.randint(4, 12))}"
    ),
    "prefixed order number": lambda: chance.choice(["SO-", "INV", "A"]) + digits(11),
    "Unix time": lambda: "17" + digits(chance.choice([8, 11, 14])),
    "ISO time": lambda: (
        f"2026-12-{chance.randint(10, 28)} {chance.randint(10, 23)}:{chance.randint(10, 59)}:00"
    ),
    "UUID": lambda: str(uuid.UUID(int=chance.getrandbits(128))),
    "amount": lambda: f"{digits(6)}.{digits(2)}",
    "IP address": lambda: ".".join(str(chance.randrange(256)) for _ in range(4)),
    "random 10 to 19 digits": lambda: digits(chance.randint(10, 19)),
}


def masked_count(make: Callable[[], str]) -> int:
    values = [make() for _ in range(EACH)]
    return sum(
        value[:-4] not in Masker([], KINDS)(chance.choice(SENTENCES).format(value)) for value in values
    )


def milliseconds(value: object) -> float:
    timings = []
    for _ in range(5):
        started = time.perf_counter()
        Masker([], KINDS)(value)
        timings.append(time.perf_counter() - started)
    return min(timings) * 1000 / (len(json.dumps(value, ensure_ascii=False).encode()) / 1e6)


def main() -> None:
    found = {name: masked_count(make) for name, make in (PERSONAL | OTHER).items()}
    for name, count in found.items():
        print(f"{name}: {count} of {EACH} masked")
    right = sum(found[name] for name in PERSONAL)
    print(f"precision {right / sum(found.values()):.3f}, recall {right / EACH / len(PERSONAL):.3f}")
    prose = "The parcel left on Monday and has not come. 客户说包裹还没有收到，请查询物流。" * 10

    def ticket() -> dict[str, object]:
        return {
            "id": OTHER["dated order number"](),
            "at": OTHER["ISO time"](),
            "text": prose + chance.choice([*PERSONAL.values()])(),
        }

    for size in (1, 8):
        samples = {
            "tickets": [ticket() for _ in range(1000 * size)],
            "contacts": [
                {"email": PERSONAL["email"](), "phone": PERSONAL["Chinese mobile"]()}
                for _ in range(16_000 * size)
            ],
            "hostile": "1 a@ AB12 " * 100_000 * size,
        }
        print(
            f"about {size} MB, ms a megabyte:",
            {name: round(milliseconds(value)) for name, value in samples.items()},
        )


if __name__ == "__main__":
    main()
