"""Times FilterPy's Kalman update on each problem that comes as a line of JSON."""

import json
import sys
import time

import numpy as np
from filterpy.kalman import KalmanFilter

for line in sys.stdin:
    readings, rows, noise = map(np.array, json.loads(line))
    kalman = KalmanFilter(dim_x=rows.shape[2], dim_z=rows.shape[1])
    kalman.R = noise
    began = time.perf_counter()
    for reading, row in zip(readings, rows, strict=True):
        kalman.update(reading, H=row)
    print(json.dumps([time.perf_counter() - began, kalman.x.ravel().tolist()]), flush=True)
