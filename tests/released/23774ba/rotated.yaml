image: rotated.png
resolution: 0.5
origin: [0.0, 0.0, 1.5707963267948966]
free_thresh: 0.196
occupied_thresh: 0.65
