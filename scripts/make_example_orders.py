"""Generates the synthetic order export in python/cofi_rs/example/."""

import csv
from pathlib import Path

import numpy as np

import cofi_rs

CUSTOMER_COUNT, DAY_COUNT = 300, 180
ANONYMOUS_SHARE, RETURN_SHARE = 0.05, 0.03
START_TIME = np.datetime64("2025-01-01T00:00:00")
SECONDS_PER_DAY = 86_400

directory, rng = Path(cofi_rs.__file__).parent / "example", np.random.default_rng(0)
with (directory / "products.csv").open(encoding="utf-8") as file:
    products = list(csv.DictReader(file))
# Each three consecutive products are a kit: a tool, its consumable and an accessory.
kits = np.array([product["sku"] for product in products]).reshape(-1, 3)
kit_categories = np.array([product["category"] for product in products[::3]])

rows = []
for customer in range(1001, 1001 + CUSTOMER_COUNT):
    weights = np.where(kit_categories == rng.choice(kit_categories), 6.0, 1.0)
    for tool, consumable, accessory in rng.choice(
        kits, rng.integers(1, 4), replace=False, p=weights / weights.sum()
    ):
        seconds = int(rng.integers(DAY_COUNT * SECONDS_PER_DAY))
        # A customer buys the tool, then the consumable, and then refills or the accessory.
        later_skus = rng.choice([consumable, accessory], rng.integers(3), p=[0.6, 0.4])
        for sku in [tool, consumable, *later_skus]:
            quantity = int(rng.integers(1, 3)) if sku == consumable else 1
            buyer = "" if rng.random() < ANONYMOUS_SHARE else customer
            rows.append((seconds, buyer, sku, quantity))
            if rng.random() < RETURN_SHARE:
                rows.append((seconds + 5 * SECONDS_PER_DAY, buyer, sku, -quantity))
            seconds += int(rng.exponential(6 * SECONDS_PER_DAY))

rows = sorted((row for row in rows if row[0] < DAY_COUNT * SECONDS_PER_DAY), key=lambda row: row[0])
with (directory / "orders.csv").open("w", encoding="utf-8", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["event_id", "order_date", "customer_id", "sku", "quantity"])
    for number, (seconds, *cells) in enumerate(rows, 1):
        writer.writerow([f"L{number}", str(START_TIME + seconds).replace("T", " "), *cells])
