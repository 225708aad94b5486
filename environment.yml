# conda env create -f environment.yml
name: snaketune
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - matplotlib-base
  - pandas
  - pip
  - scikit-learn
  - pip:
      # Snakemake is not on conda-forge. Its version, like the others', comes from pyproject.toml.
      - snakemake
      - --editable .[example]
