"""The transfer paper's Tables 1 and 6 and Figures 1 and 2: iconic subsets, and maps of hand activity.

    sslr study transfer_concepts KArSL/ --config.compare.source=SLR500/

The source is optional. A dataset with no shipped table needs compare.source_concepts or compare.target_concepts.
"""

from sslr_jax.papers.concept_maps import ConceptStudy


def get_config() -> ConceptStudy:
    return ConceptStudy(
        title="Iconic signs, and where the hands are",
        published=[
            ("CSL SLR500", 8, 250, "anatomy, eyesight, hair, love, sound"),
            ("KArSL", 26, 150, "anatomy, eyesight, hair, love, sound"),
            ("GSL isolated", 13, 54, "anatomy, food, sound"),
            ("Woordenboek VGT", 85, 13.64, "anatomy, clothes, eyesight, food, hair, hear, love, say, sound"),
            ("MedSLset", 23, 32, "anatomy, sound"),
            ("LSFB", 42, 72.78, "anatomy, clothes, eyesight, food, hair, hear, love, say, sound, think"),
        ],
    )
