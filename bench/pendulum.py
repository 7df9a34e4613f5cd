"""The twin of pendulum.lua."""
import math
import random

GRAVITY, TICK, MOST_TORQUE, MOST_SPEED, EPISODE = 10, 0.05, 2, 8, 200


class Pendulum:
    def __init__(self):
        self.angle, self.speed, self.ticks = random.uniform(-math.pi, math.pi), random.uniform(-1, 1), 0

    def observe(self):
        return math.cos(self.angle), math.sin(self.angle), self.speed

    def push(self, action):
        torque, tilt = MOST_TORQUE * action, (self.angle + math.pi) % math.tau - math.pi
        cost = tilt**2 + 0.1 * self.speed**2 + 0.001 * torque**2
        acceleration = 1.5 * GRAVITY * math.sin(self.angle) + 3 * torque
        self.speed = max(-MOST_SPEED, min(MOST_SPEED, self.speed + TICK * acceleration))
        self.angle, self.ticks = self.angle + TICK * self.speed, self.ticks + 1
        return -cost, self.ticks == EPISODE
