include: "workflow/Snakefile"


rule all:
    input:
        rules.collect.output,
