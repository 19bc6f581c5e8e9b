"""The parts of a ROS bag: its file, its images and its poses."""
