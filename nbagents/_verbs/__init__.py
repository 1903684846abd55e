"""What ``df.agents`` offers: the accessor, and a module or folder for each verb beyond ``map``."""
