"""An environment that fails or prints on request. Action 1 pays 1 and action 0 pays nothing, for 8 steps."""

import ctypes
import math
import os
import signal
import sys
import time

import gymnasium

OPTIMAL_RETURN = 8


class FaultyEnv(gymnasium.Env):
    """From step `fault_step` on, every step causes `fault`. A signal is sent only at that step."""

    observation_space = gymnasium.spaces.Discrete(9)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault="", fault_step=2000):
        self.faults = fault.split("+")
        self.fault_step = fault_step
        self.step_count = 0
        self.position = 0
        self.is_closed = False

    def reset(self, *, seed=None, options=None):
        assert not self.is_closed
        if "reset" in self.faults and self.step_count >= self.fault_step:
            raise RuntimeError("reset failed")
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.step_count += 1
        self.position += 1
        reward = float(action)
        if self.step_count == self.fault_step:
            self.send_signals()
        if self.step_count >= self.fault_step:
            if "step" in self.faults:
                raise RuntimeError("step failed")
            if "exit" in self.faults:
                sys.exit(0)
            if "hang" in self.faults:
                time.sleep(600)
            if "nan" in self.faults:
                reward = math.nan
        if "print" in self.faults and self.step_count == 1:
            print("printed by Python")
            os.write(1, b"printed to the descriptor\n")
            ctypes.CDLL(None).puts(b"printed by C")
        return self.position, reward, self.position == OPTIMAL_RETURN, False, {}

    def send_signals(self):
        for name in self.faults:
            if name.startswith("SIG"):
                signal.raise_signal(signal.Signals[name])

    def close(self):
        self.is_closed = True
        if "close" in self.faults:
            raise OSError("close failed")


gymnasium.register("Faulty-v0", FaultyEnv, disable_env_checker=True)
