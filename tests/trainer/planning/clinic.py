"""Tiny planning sets, built tag by tag and without the product's writer.

The CT has 10 columns 2 mm apart from x = -8, 8 rows 1.5 mm apart from y = 20, and 6 slices 3 mm apart from z = -50.
Its value is `hu_at`, which differs along every axis. The usual GTV is a box of 6 × 3 × 6 mm around (1, 24.5, -42.5).
"""

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from tidaltrack.trainer.planning.load import Choices, load_patient

X, Y, Z = -8 + 2.0 * np.arange(10), 20 + 1.5 * np.arange(8), -50 + 3.0 * np.arange(6)
CENTRE = [1, 24.5, -42.5]
ISOCENTRE = [-1, 27.5, -47.5]  # the GTV is 2 mm left of it, 3 mm in front and 5 mm towards the head
FRAME = "1.2.3"


def hu_at(x, y, z):
    return x + 20 * (y - 20) + 100 * (z + 50) - 800


HU = hu_at(X[None, None, :], Y[None, :, None], Z[:, None, None])


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def box(z, x=(-2, 4), y=(23, 26)):
    return [(x[0], y[0], z), (x[1], y[0], z), (x[1], y[1], z), (x[0], y[1], z)]


def gtv(dx=0):
    return [box(z, x=(-2 + dx, 4 + dx)) for z in (-44, -41)]


def beam(isocentre=ISOCENTRE, kind="TREATMENT", **tags):
    start = item(IsocenterPosition=list(isocentre), **{"PatientSupportAngle": 0, **tags})
    return item(TreatmentDeliveryType=kind, ControlPointSequence=[start, item(ControlPointIndex=1)])


def centroid(patient):
    return patient.phases[patient.planned_phase].target.centroid_mm()


def volume_mm3(patient):
    target = patient.phases[patient.planned_phase].target
    return target.values.sum() * target.spacing_mm.prod()


class Clinic:
    """Collects datasets, which a test may alter until it calls `save` or `load`."""

    def __init__(self, folder):
        self.folder, self.unsaved, self._count = folder, [], 0

    def add(self, modality, sop_class, **tags):
        dataset = item(Modality=modality, SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), PatientID="P1")
        dataset.update({"FrameOfReferenceUID": FRAME, **tags})
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        self.unsaved.append(dataset)
        return dataset

    def ct(self, description="Chest", *, levels=Z, along=(1, 0), down=(0, 1), hu=hu_at, x=X, y=Y, **tags):
        """`along` and `down` are the (x, y) directions in which the column and the row number grow."""
        xs, ys = x[:: along[0] + down[0]], y[:: along[1] + down[1]]
        grid = np.meshgrid(xs, ys, indexing="xy" if along[0] else "ij")
        pitches = [y[1] - y[0], x[1] - x[0]]
        usual = {
            "SeriesInstanceUID": uid.generate_uid(),
            "SeriesDescription": description,
            "PatientPosition": "HFS",
            "ImageOrientationPatient": [*along, 0, *down, 0],
            "PixelSpacing": pitches if along[0] else pitches[::-1],
            "SliceThickness": 3,
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        images = []
        for z in levels:
            image = self.add("CT", uid.CTImageStorage, ImagePositionPatient=[xs[0], ys[0], z], **usual | tags)
            set_pixels(image, np.round(hu(*grid, z) + 1024).astype("u2"))
            images.append(image)
        return images

    def phases(self, *percents):
        """Each phase is brighter by its percentage."""
        return [self.ct(f"{p}%", hu=lambda x, y, z, p=p: hu_at(x, y, z) + p) for p in percents]

    def structures(self, images, rois=None, *, label="Set", kind="GTV", geometry="CLOSED_PLANAR", **tags):
        rois = rois or {"GTV": gtv()}
        frame = tags.get("FrameOfReferenceUID", FRAME)
        series = item(
            SeriesInstanceUID=images[0].SeriesInstanceUID,
            ContourImageSequence=[item(ReferencedSOPInstanceUID=image.SOPInstanceUID) for image in images],
        )
        study = item(RTReferencedSeriesSequence=[series])
        numbered = list(enumerate(rois.items(), start=7))
        drawings = [
            item(
                ReferencedROINumber=number,
                ContourSequence=[
                    item(ContourGeometricType=geometry, NumberOfContourPoints=len(r), ContourData=list(np.ravel(r)))
                    for r in (np.round(np.array(ring, float), 4) for ring in rings)
                ],
            )
            for number, (_, rings) in reversed(numbered)
        ]
        return self.add(
            "RTSTRUCT",
            uid.RTStructureSetStorage,
            StructureSetLabel=label,
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, (name, _) in numbered],
            ROIContourSequence=drawings,
            RTROIObservationsSequence=[item(ReferencedROINumber=n, RTROIInterpretedType=kind) for n, _ in numbered],
            **tags,
        )

    def plan(self, *beams, label="Plan", on=None, **tags):
        references = [item(ReferencedSOPInstanceUID=on.SOPInstanceUID)] if on else []
        tags |= {"BeamSequence": list(beams) or [beam()], "ReferencedStructureSetSequence": references}
        return self.add("RTPLAN", uid.RTPlanStorage, RTPlanLabel=label, **tags)

    def whole(self, images=None, rois=None, **options):
        """A CT with a structure set and a plan."""
        images = images or self.ct()
        self.plan(on=self.structures(images, rois, **options))
        return images

    def save(self):
        """File names and instance numbers run against the order in which things were made."""
        paths = []
        for dataset in self.unsaved:
            self._count += 1
            dataset.InstanceNumber = 1000 - self._count
            paths.append(self.folder / f"{dataset.Modality}{self._count * 37 % 101}-{1000 - self._count}")
            dataset.save_as(paths[-1], enforce_file_format=True)
        self.unsaved = []
        return paths

    def load(self, target="GTV", **choices):
        self.save()
        return load_patient(self.folder, target, Choices(**choices))


def set_pixels(image, stored):
    image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
