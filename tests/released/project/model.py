from torch import nn


def make():
    from widths import WIDTH

    hidden = nn.Conv2d(1, WIDTH, 7, 7, bias=False), nn.BatchNorm2d(WIDTH), nn.ReLU()
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(16 * WIDTH, 10))
