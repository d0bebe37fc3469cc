"""The experiments of two papers.

Feng, Zhang and Lai, "Optimal machine intelligence at the edge of chaos" (2020).
Abrol and Tanner, "Information-bottleneck under mean field initialization" (2020).

An experiment is a line of `EXPERIMENTS`, and a module here of that name with three functions:

    jobs(budget, seed) -> list[Job]
    conclude(rows, budget) -> Findings      rows maps each job's name to its rows
    draw(rows) -> Figures
"""

BUDGETS = ("smoke", "short", "long", "paper")
# Only these have a `long` budget, which takes two cores some hours.
WITH_LONG = ("cnn", "resnet", "densenet", "estimators", "deep")

EXPERIMENTS = {
    "logistic": "Feng 1C, S3: information through the 20-fold logistic map",
    "random-network": "Feng 1B: the three phases of random tanh networks",
    "mlp": "Feng 1A, 2A, S6, Table S1: MLPs cross the edge as they train",
    "methods": "Feng S1, S2: three estimates of the exponent",
    "cnn": "Feng 2B, S7, Table S2: CNNs cross the edge as they train",
    "resnet": "Feng 3A, S5, S8, Table S3: ResNets move from chaos toward the edge",
    "densenet": "Feng 3B, S5, S9, Table S4: DenseNets move from chaos toward the edge",
    "generalisation": "Feng's Discussion: the exponent against overfitting and fragility",
    "phase-diagram": "Abrol 1, 7: edge curves, and correlation against depth",
    "three-neurons": "Abrol 5: information against weight in the smallest networks",
    "estimators": "Abrol 2, 6: four estimators against weight scale and depth",
    "plane-at-init": "Abrol 3, 8: information planes below, on and above the edge",
    "deep": "Abrol 4, 9: 200 layers, from the paper's starts and from init_",
}
