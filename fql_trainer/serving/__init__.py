"""Running a policy for other programs: a server, and a folder for LeRobot."""
